# @package _global_
# OADis on UT-Zappos (Saini et al., 2022).
#   czsl train +experiment=oadis_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: oadis

labels:
  vectors: glove
model:
  negatives: closed
trainer:
  epochs: 300
  lr: 1e-4
  average_epochs: 0
  patience: null
  schedule: step
  step_epochs: [50]
  step_factor: 0.5
  augment: [crop, flip]
  select_from: 50
