# @package _global_
# RAPR at a size for a CPU, for a small CLIP.
#   czsl train +experiment=rapr_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: rapr

backbone:
  lora_blocks: 2
labels:
  object_placeholder: false
model:
  pair_plain_share: 0.8
  images_per_primitive: 32
trainer:
  epochs: 15
  accumulate: 1
  lr: 1e-3
  augment: []
