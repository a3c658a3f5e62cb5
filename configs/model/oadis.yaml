# @package _global_
# OADis, with the layers and loss weights for UT-Zappos.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_vectors

model:
  _target_: czsl.models.oadis.Oadis  # its docstring explains each key
  hidden_width: 1024
  channel_dropout: 0.35
  word_dropout: 0.1
  composer: linear  # or gated, deep
  logit_scale: 20.0
  negatives: seen   # the pairs that training may imagine
  primitive_loss_weight: 0.25
  rebuilt_weight: 0.1
  imagined_weight: 0.05

trainer:
  epochs: 300
  batch_size: 256
  lr: 1e-4
  group_lr:
    labels: 2.5e-6
  weight_decay: 5e-5
