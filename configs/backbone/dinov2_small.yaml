# DINOv2 ViT-S/14. Any vision transformer of the transformers library works here.
_target_: czsl.backbones.transformers_models.TransformersBackbone
name: facebook/dinov2-small
resize: 256
crop: 224
depths: 1  # above 1: tokens from this many evenly spaced depths, side by side
mirror: false  # average the global token with that of the mirrored image
random_weights: false
