# @package _global_
# SCEN on C-GQA (Li et al., 2022).
#   czsl train +experiment=scen_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: scen

labels:
  vectors: word2vec
model:
  primitive_loss_weight: 0.5
  contrast_weight: 7.81
  margin: 0.4
