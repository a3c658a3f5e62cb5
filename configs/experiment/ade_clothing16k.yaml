# @package _global_
# ADE on Clothing16K (Hao et al., 2023, Table 2).
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=ade_clothing16k
defaults:
  - override /dataset: clothing16k
  - override /model: ade

labels:
  vectors: word2vec
model:
  negatives: closed
trainer:
  lr: 5e-6
