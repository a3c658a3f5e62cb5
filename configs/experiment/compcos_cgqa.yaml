# @package _global_
# CompCos on C-GQA.
# Its open-world form: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=compcos_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: compcos

labels:
  vectors: word2vec
model:
  logit_scale: 100.0
