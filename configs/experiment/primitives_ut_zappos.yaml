# @package _global_
# Independent attribute and object classifiers on UT-Zappos.
#   python -m czsl.train +experiment=primitives_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: primitives

labels:
  vectors: word2vec
trainer:
  epochs: ${published_or_cpu:50,40}
  lr: 1e-3
