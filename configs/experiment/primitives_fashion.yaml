# @package _global_
# Independent classifiers at a size for a CPU.
#   czsl train +experiment=primitives_fashion dataset.root=DIR
defaults:
  - override /dataset: fashion
  - override /backbone: resnet18
  - override /model: primitives

labels:
  vectors: random
trainer:
  epochs: 30
  batch_size: 64
  average_epochs: 2
