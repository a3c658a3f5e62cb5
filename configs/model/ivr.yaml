# @package _global_
# IVR, with a cosine as its pair score.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_tables

labels:
  vectors: random

model:
  _target_: czsl.models.ivr.Ivr  # its docstring explains each key
  hidden_width: 1024
  dropout: 0.5
  logit_scale: 20.0
  negatives: seen
  pair_norm: cosine  # or coordinate, as in its authors' code
  kept_share: 0.833  # 250 of 300 channels
  masked_weight: 1.0
  gradient_weight: 10.0

trainer:
  epochs: 100
  batch_size: 512
  lr: 5e-5
  weight_decay: 5e-5
