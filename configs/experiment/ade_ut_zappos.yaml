# @package _global_
# ADE on UT-Zappos (Hao et al., 2023, Table 2).
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=ade_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: ade

labels:
  vectors: word2vec
model:
  negatives: closed
  emd_images: null
trainer:
  epochs: 300
  lr: 5e-6
  average_epochs: 0
