# OpenAI's CLIP ViT-L/14. Other open_clip models, such as SigLIP, work by name, folder or hf-hub:REPOSITORY.
_target_: czsl.backbones.clip.ClipBackbone
name: ViT-L-14-quickgelu
pretrained: openai  # a tag of open_clip, or a weights file
quick_gelu: null  # for a file that does not say how it was trained: true or false
preprocessing: null  # for the same: the tag of the weights that it began as
mirror: false  # average the global token with that of the mirrored image
random_weights: false
tuned_blocks: 0  # top blocks (a CNN's stages) that are trained whole; `all` includes the stem
lora_blocks: 0  # top blocks of a ViT that get LoRA, or all
lora_rank: 4
adapter_blocks: 0  # top blocks of a ViT that get bottleneck adapters, or all
adapter_rank: 64
gradient_checkpointing: false  # of the trained blocks
