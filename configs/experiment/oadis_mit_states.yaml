# @package _global_
# OADis on MIT-States (Saini et al., 2022).
#   czsl train +experiment=oadis_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: oadis

labels:
  vectors: glove
model:
  hidden_width: 2048
  channel_dropout: 0.3
  word_dropout: 0.05
  composer: deep
  negatives: closed
  rebuilt_weight: 0.05
trainer:
  epochs: 99
  lr: 3e-4
  schedule: step
  step_epochs: [30, 40]
  augment: [crop, flip]
  select_from: 15
