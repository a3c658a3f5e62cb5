# @package _global_
# DFSP on C-GQA, with its authors' settings.
#   czsl train +experiment=dfsp_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: dfsp

labels:
  chunk_size: 2048  # so that a step fits in 24 GB
trainer:
  batch_size: 256
  accumulate: 1
  lr: 5e-5
  select_metric: loss
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
