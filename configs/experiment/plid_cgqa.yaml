# @package _global_
# PLID on C-GQA, with its authors' settings. As published, it needs model.descriptions=FILE.
#   czsl train +experiment=plid_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: plid

backbone:
  tuned_blocks: 1
labels:
  chunk_size: 2048  # so that a step fits in 24 GB
model:
  dropout: 0.1
  primitive_weight: 0.01
  smoothing: 0.01
  grouped_margin: true
trainer:
  epochs: 20
  lr: 1e-5
  weight_decay: 1e-5
  step_epochs: 4
feasibility:
  vectors: glove
