# ResNet-18. Any timm name works here. ADE's paper uses resnet18.tv_in1k.
_target_: czsl.backbones.timm_models.TimmBackbone
name: resnet18.a1_in1k
resize: 256
crop: 224
depths: 1  # above 1: tokens from this many evenly spaced depths, side by side
mirror: false  # average the global token with that of the mirrored image
random_weights: false
