# @package _global_
# Troika on C-GQA, with its authors' settings.
#   czsl train +experiment=troika_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: troika

backbone:
  gradient_checkpointing: false
labels:
  dropout: 0.0
  chunk_size: 2048  # so that a step fits in 24 GB
model:
  layers: 2
  traction_dropout: 0.0
  primitive_weight: 0.1
trainer:
  epochs: 15
  batch_size: 16
  lr: 3.125e-6
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
