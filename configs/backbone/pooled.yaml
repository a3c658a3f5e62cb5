# One long vector per image, from two small networks of the transformers library: 33 million parameters in all.
_target_: czsl.backbones.pooled.PooledBackbone
name: facebook/dinov2-small
second: microsoft/resnet-18  # or null
side: 126  # the whole image is stretched to this square; a ViT wants a multiple of its patch size
depths: 4  # evenly spaced stages of each network
mirror: false  # average with the mirrored image's vector
random_weights: false
