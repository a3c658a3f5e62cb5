# @package _global_
# CompCos on UT-Zappos.
# Its open-world form: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=compcos_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: compcos

labels:
  vectors: word2vec
model:
  logit_scale: 50.0
  margin: 1.0
  margin_epochs: 100
trainer:
  epochs: 300
  average_epochs: 0
