# @package _global_
# DFSP on UT-Zappos, with its authors' settings.
#   czsl train +experiment=dfsp_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: dfsp

trainer:
  epochs: 20
  accumulate: 2
  lr: 5e-4
  select_metric: loss
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
