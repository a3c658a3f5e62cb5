# @package _global_
# ADE on generated shapes, in seconds on a CPU.
#   czsl train +experiment=ade_demo
defaults:
  - override /dataset: demo
  - override /backbone: resnet18
  - override /model: ade

backbone:
  resize: 96
  crop: 96
labels:
  vectors: random
model:
  logit_scale: 20.0
  regulariser_weight: 0.01
trainer:
  epochs: 8
  batch_size: 32
  lr: 3e-4
