# @package _global_
# CAPE on C-GQA (Khan et al., 2023), with a tuned backbone.
# Its open world is above model.exact_open_pairs, so it is scored with the closed-set approximation.
#   czsl train +experiment=cape_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: cape

backbone:
  tuned_blocks: all
labels:
  vectors: word2vec
model:
  logit_scale: 100.0
trainer:
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
