# @package _global_
# DRPT on C-GQA, with its authors' settings.
#   czsl train +experiment=drpt_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: drpt

model:
  weight_direction: unusual
  weight_strength: 0.5
  stage_epochs: null  # as released; the stages would last 5
trainer:
  epochs: 30
  lr: 5e-5
  select_metric: loss
  select_from: 21
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
