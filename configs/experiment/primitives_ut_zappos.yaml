# @package _global_
# Independent attribute and object classifiers on UT-Zappos.
#   czsl train +experiment=primitives_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: primitives

labels:
  vectors: word2vec
trainer:
  epochs: 50
  lr: 1e-3
