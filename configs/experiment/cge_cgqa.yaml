# @package _global_
# CGE on C-GQA (Naeem et al., 2021), with a tuned backbone.
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=cge_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: cge

backbone:
  tuned_blocks: all
labels:
  vectors: word2vec
model:
  negatives: closed
trainer:
  epochs: 2000
  batch_size: 256
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
