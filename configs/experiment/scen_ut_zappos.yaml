# @package _global_
# SCEN on UT-Zappos (Li et al., 2022).
#   czsl train +experiment=scen_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: scen

labels:
  vectors: word2vec
model:
  contrast_weight: 3.98
trainer:
  epochs: 300
  lr: 5e-5
  average_epochs: 0
  patience: null
