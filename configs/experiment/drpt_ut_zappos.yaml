# @package _global_
# DRPT on UT-Zappos, with its authors' settings.
#   czsl train +experiment=drpt_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: drpt

model:
  stage_epochs: 3
trainer:
  epochs: 15
  accumulate: 2
  lr: 5e-4
  select_metric: loss
  select_from: 7
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
