# RAPR's prompts: one trained token per attribute and object, after a trained prefix.
_target_: czsl.labels.soft_prompts.SoftPrompts
prefix: a photo of
train_prefix: true
train_names: true
layout: separate  # shared: one name table under three prefixes, without the word "object"
dropout: 0.3
object_placeholder: false  # "a photo of x [object]"
chunk_size: auto  # the most prompts run at once; auto goes by free GPU memory
