# CSP's prompts: only the attribute and object tokens are trained.
_target_: czsl.labels.soft_prompts.SoftPrompts
prefix: a photo of
train_prefix: false
train_names: true
layout: separate  # shared: one name table under three prefixes, without the word "object"
dropout: 0.3
chunk_size: auto  # the most prompts run at once; auto goes by free GPU memory
