# @package _global_
# CGE on UT-Zappos (Naeem et al., 2021), with a tuned backbone. budget=cpu is the frozen form.
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=cge_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: cge

backbone:
  tuned_blocks: all
labels:
  vectors: word2vec
model:
  negatives: closed
  embedding_width: 300
trainer:
  epochs: 2000
  lr: 5e-5
  average_epochs: 0
  patience: null
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
