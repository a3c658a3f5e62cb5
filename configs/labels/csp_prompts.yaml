# CSP's prompts: only the attribute and object tokens are trained.
_target_: czsl.labels.soft_prompts.SoftPrompts
prefix: a photo of
train_prefix: false
dropout: 0.3
chunk_size: 2048  # the most prompts whose activations are held at once
