# @package _global_
# CompCos on VAW-CZSL, with its authors' scale and margin for C-GQA.
# Its open-world form: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=compcos_vaw_czsl
defaults:
  - override /dataset: vaw_czsl
  - override /model: compcos

labels:
  vectors: word2vec
model:
  logit_scale: 100.0
