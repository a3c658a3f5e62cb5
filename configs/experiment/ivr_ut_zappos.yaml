# @package _global_
# IVR on UT-Zappos (Zhang et al., 2022).
#   czsl train +experiment=ivr_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: ivr

model:
  pair_norm: coordinate
trainer:
  epochs: 100
  lr: 5e-5
  average_epochs: 0
  patience: null
