# @package _global_
# SymNet on UT-Zappos (Li et al., 2020).
# The settings are those of the port by CGE's authors.
#   czsl train +experiment=symnet_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: symnet

labels:
  vectors: fasttext
trainer:
  epochs: 2000
  lr: 5e-5
  average_epochs: 0
  patience: null
  batch_size: 512
