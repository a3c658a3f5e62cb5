# @package _global_
# CAPE on MIT-States (Khan et al., 2023), with a tuned backbone.
#   czsl train +experiment=cape_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: cape

backbone:
  tuned_blocks: all
labels:
  vectors: [fasttext, word2vec]
trainer:
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
