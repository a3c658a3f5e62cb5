# @package _global_
# CANet, with the values for UT-Zappos.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_vectors

labels:
  vectors: random  # its authors' code loads pretrained vectors, and then overwrites them
  random_deviation: 0.01

model:
  _target_: czsl.models.canet.CaNet  # its docstring explains each key
  dropout: 0.5
  logit_scale: 50.0
  negatives: seen
  primitive_weight: 0.4

trainer:
  epochs: 500
  batch_size: 256
  lr: 5e-5
  weight_decay: 5e-5
