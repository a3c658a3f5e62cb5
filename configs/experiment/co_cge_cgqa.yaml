# @package _global_
# Co-CGE on C-GQA (Mancini et al., 2022), with a tuned backbone.
# Its open form: add model.negatives=open trainer.select_world=open trainer.epochs=2000
#   czsl train +experiment=co_cge_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: co_cge

backbone:
  tuned_blocks: all
labels:
  vectors: word2vec
model:
  negatives: closed
  logit_scale: 50.0
  open_hidden_width: 300
  margin: 0.1
trainer:
  epochs: 300
  batch_size: 256
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
