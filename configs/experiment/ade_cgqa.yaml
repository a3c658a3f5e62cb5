# @package _global_
# ADE on C-GQA (Hao et al., 2023, Table 2).
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=ade_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: ade

labels:
  vectors: word2vec
model:
  negatives: closed
trainer:
  lr: 5e-5
