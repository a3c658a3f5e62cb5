# @package _global_
# CoOp on UT-Zappos, with the settings of CSP's authors.
#   czsl train +experiment=coop_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: coop

trainer:
  epochs: 20
  batch_size: 64
  accumulate: 2
  lr: 5e-4
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
