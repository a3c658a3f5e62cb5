# @package _global_
# KG-SP on UT-Zappos (Karthik et al., 2022), with a tuned backbone. budget=cpu is the frozen form.
# The authors' filter removes no pair of this dataset, so it is left off.
#   czsl train +experiment=kg_sp_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: kg_sp

backbone:
  tuned_blocks: all
trainer:
  epochs: 50
  lr: 5e-5
  average_epochs: 0
  patience: null
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
