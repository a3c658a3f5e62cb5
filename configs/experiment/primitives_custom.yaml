# @package _global_
# Independent attribute and object classifiers on your own data.
#   czsl train +experiment=primitives_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: primitives

trainer:
  epochs: 30
  batch_size: 64
