# @package _global_
# KG-SP on C-GQA (Karthik et al., 2022), with a tuned backbone.
#   czsl train +experiment=kg_sp_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: kg_sp

backbone:
  tuned_blocks: all
trainer:
  epochs: 80
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
feasibility:
  vectors: numberbatch
  measure: relatedness
  threshold: 0.0
