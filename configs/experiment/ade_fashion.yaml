# @package _global_
# ADE at a size for a CPU.
#   czsl train +experiment=ade_fashion dataset.root=DIR
defaults:
  - override /dataset: fashion
  - override /backbone: resnet18
  - override /model: ade

labels:
  vectors: random
model:
  logit_scale: 20.0
  regulariser_weight: 0.01
trainer:
  epochs: 8
  batch_size: 64
  lr: 4e-4
  average_epochs: 2
