# @package _global_
# CAPE on UT-Zappos (Khan et al., 2023), with a tuned backbone. budget=cpu is the frozen form.
#   czsl train +experiment=cape_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: cape

backbone:
  tuned_blocks: all
labels:
  vectors: [fasttext, word2vec]
model:
  logit_scale: 100.0
trainer:
  epochs: 120
  lr: 5e-5
  average_epochs: 0
  patience: null
  batch_size: 30
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
