# The real words through CLIP's text tower, plus a learnt offset for each attribute and object.
_target_: czsl.labels.offset_prompts.OffsetPrompts
prefix: a photo of
chunk_size: auto  # the most prompts run at once; auto goes by free GPU memory
