# @package _global_
# KG-SP on MIT-States (Karthik et al., 2022), with a tuned backbone.
#   czsl train +experiment=kg_sp_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: kg_sp

backbone:
  tuned_blocks: all
trainer:
  epochs: 200
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
feasibility:
  vectors: numberbatch
  measure: relatedness
  threshold: 0.0
