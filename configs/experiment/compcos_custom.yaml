# @package _global_
# CompCos on your own data.
#   czsl train +experiment=compcos_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: compcos

trainer:
  epochs: 30
  batch_size: 64
  lr: 5e-4
