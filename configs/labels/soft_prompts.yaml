# RAPR's prompts: one trained token per attribute and object, after a trained prefix.
_target_: czsl.labels.soft_prompts.SoftPrompts
prefix: a photo of
train_prefix: true
dropout: 0.3
object_placeholder: ${paper_or_released:false,true}  # "a photo of x [object]"
chunk_size: 2048  # the most prompts whose activations are held at once
