# @package _global_
# The frozen-backbone model that validates best (docs/results.md): CompCos on tokens from several depths.
#   czsl train +experiment=best_frozen_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: compcos

backbone:
  depths: 5
  resize: 224
labels:
  vectors: random
model:
  logit_scale: 10.0
trainer:
  epochs: 25
  batch_size: 64
  lr: 1e-3
  average_epochs: 3
