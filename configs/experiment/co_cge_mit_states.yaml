# @package _global_
# Co-CGE on MIT-States (Mancini et al., 2022), with a tuned backbone.
# Its open form: add model.negatives=open trainer.select_world=open trainer.epochs=150
#   czsl train +experiment=co_cge_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: co_cge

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
