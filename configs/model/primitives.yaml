# @package _global_
defaults:
  - override /backbone: dino
  - override /labels: word_tables

model:
  _target_: czsl.models.primitives.Primitives  # its docstring explains each key
  logit_scale: 20.0

trainer:
  epochs: 50
  batch_size: 128
  lr: 1e-3
  weight_decay: 5e-5
