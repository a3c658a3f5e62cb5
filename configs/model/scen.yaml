# @package _global_
# SCEN, with the values for UT-Zappos.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_tables

model:
  _target_: czsl.models.scen.Scen  # its docstring explains each key
  hidden_width: 768
  head_width: 1024
  dropout: 0.5
  logit_scale: 100.0
  negatives: seen
  primitive_loss_weight: 1.0
  contrast_weight: 3.98
  margin: 1.0

trainer:
  epochs: 300
  batch_size: 128
  lr: 5e-5
  weight_decay: 5e-5
