# @package _global_
# ADE on your own data.
#   czsl train +experiment=ade_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: ade

model:
  regulariser_weight: 0.01
trainer:
  epochs: 30
  batch_size: 64
  lr: 2e-4
