# The real words through CLIP's text tower; nothing is trained.
_target_: czsl.labels.plain_prompts.PlainPrompts
prefix: a photo of
chunk_size: auto  # the most prompts run at once; auto goes by free GPU memory
