# @package _global_
# CompCos on Clothing16K, with its authors' scale and margin for UT-Zappos.
# Its open-world form: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=compcos_clothing16k
defaults:
  - override /dataset: clothing16k
  - override /model: compcos

labels:
  vectors: word2vec
model:
  logit_scale: 50.0
  margin: 1.0
  margin_epochs: 100
