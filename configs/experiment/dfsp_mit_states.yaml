# @package _global_
# DFSP on MIT-States, with its authors' settings.
#   czsl train +experiment=dfsp_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: dfsp

trainer:
  select_metric: unseen
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
