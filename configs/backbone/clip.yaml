# OpenAI's CLIP ViT-L/14. Any plain open_clip ViT works, also as local-dir:FOLDER or hf-hub:REPOSITORY.
_target_: czsl.backbones.clip.ClipBackbone
name: ViT-L-14-quickgelu
pretrained: openai
mirror: false  # average the global token with that of the mirrored image
random_weights: false
lora_blocks: 0  # the top blocks of the image tower that get LoRA
lora_rank: 4
gradient_checkpointing: false  # of those blocks
