# torchvision's ImageNet ResNet-18, the backbone of the papers' rows without CLIP or DINO.
_target_: czsl.backbones.transformers_models.TransformersBackbone
name: microsoft/resnet-18
resize: 256
crop: 224
depths: 1  # above 1: tokens from this many evenly spaced depths, side by side
mirror: false  # average the global token with that of the mirrored image
random_weights: false
