# @package _global_
# RAPR on your own data.
#   czsl train +experiment=rapr_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: rapr

labels:
  object_placeholder: false
model:
  pair_plain_share: 0.8
  images_per_primitive: 32
trainer:
  batch_size: 64
  accumulate: 1
  lr: 3e-4
  augment: []
