# DINO ViT-B/16, as in ADE.
_target_: czsl.backbones.timm_models.TimmBackbone
name: vit_base_patch16_224.dino
pretrained: null  # a weights file for that architecture
quick_gelu: null  # null: where timm notes that the weights need it
resize: 256
crop: 224
depths: 1  # above 1: tokens from this many evenly spaced depths, side by side
mirror: false  # average the global token with that of the mirrored image
random_weights: false
tuned_blocks: 0  # top blocks (a CNN's stages) that are trained whole; `all` includes the stem
lora_blocks: 0  # top blocks of a ViT that get LoRA, or all
lora_rank: 4
adapter_blocks: 0  # top blocks of a ViT that get bottleneck adapters, or all
adapter_rank: 64
gradient_checkpointing: false  # of the trained blocks
