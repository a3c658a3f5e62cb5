# @package _global_
# ADE on VAW-CZSL (Hao et al., 2023, Table 12).
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=ade_vaw_czsl
defaults:
  - override /dataset: vaw_czsl
  - override /model: ade

labels:
  vectors: word2vec
model:
  negatives: closed
trainer:
  lr: 5e-5
