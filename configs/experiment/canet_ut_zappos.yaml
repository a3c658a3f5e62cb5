# @package _global_
# CANet on UT-Zappos (Wang et al., 2023).
#   czsl train +experiment=canet_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: canet

trainer:
  epochs: 500
  lr: 5e-5
  average_epochs: 0
  patience: null
