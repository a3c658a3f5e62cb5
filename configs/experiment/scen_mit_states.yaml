# @package _global_
# SCEN on MIT-States (Li et al., 2022).
#   czsl train +experiment=scen_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: scen

labels:
  vectors: [fasttext, word2vec]
model:
  logit_scale: 20.0
trainer:
  epochs: 150
