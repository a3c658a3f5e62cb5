# @package _global_
# Co-CGE on UT-Zappos (Mancini et al., 2022), with a tuned backbone. budget=cpu is the frozen form.
# Its open form: add model.negatives=open trainer.select_world=open
#   czsl train +experiment=co_cge_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: co_cge

backbone:
  tuned_blocks: all
labels:
  vectors: word2vec
model:
  negatives: closed
  hidden_width: 300
  logit_scale: 50.0
  open_hidden_width: 300
  margin: 1.0
trainer:
  epochs: 2000
  lr: 5e-5
  average_epochs: 0
  patience: null
  group_lr:
    backbone: 5e-6
  augment: [crop, flip]
