# @package _global_
# CompCos at a size for a CPU.
#   czsl train +experiment=compcos_fashion dataset.root=DIR
defaults:
  - override /dataset: fashion
  - override /backbone: resnet18
  - override /model: compcos

labels:
  vectors: random
trainer:
  epochs: 30
  batch_size: 64
  lr: 5e-4
  average_epochs: 2
