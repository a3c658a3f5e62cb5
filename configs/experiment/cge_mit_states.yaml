# @package _global_
# CGE on MIT-States (Naeem et al., 2021), with a tuned backbone.
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=cge_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: cge

backbone:
  tuned_blocks: all
labels:
  vectors: [fasttext, word2vec]
model:
  negatives: closed
trainer:
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
