# DINOv2 ViT-S/14. Any vision transformer of the transformers library works here.
_target_: czsl.backbones.transformers_models.TransformersBackbone
name: facebook/dinov2-small
resize: 256
crop: 224
random_weights: false
