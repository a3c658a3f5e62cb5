# @package _global_
# CSP on UT-Zappos, with its authors' settings.
#   czsl train +experiment=csp_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: csp

labels:
  dropout: 0.2
trainer:
  epochs: 20
  batch_size: 64
  accumulate: 2
  lr: 5e-4
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
