# @package _global_
# RAPR on generated shapes, in seconds on a CPU.
#   czsl train +experiment=rapr_demo
defaults:
  - override /dataset: demo
  - override /backbone: resnet18
  - override /labels: word_tables
  - override /model: rapr

backbone:
  resize: 96
  crop: 96
labels:
  vectors: random
model:
  pair_plain_share: 0.5
  retrieval_loss_neighbours: 32
trainer:
  epochs: 10
  batch_size: 32
  accumulate: 1
  lr: 5e-4
  augment: []
