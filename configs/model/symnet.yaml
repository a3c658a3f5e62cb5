# @package _global_
# SymNet, with the values for UT-Zappos.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_vectors

labels:
  trained: false

model:
  _target_: czsl.models.symnet.SymNet  # its docstring explains each key
  hidden_width: 512
  transformation_width: 768
  dropout: 0.5
  object_weight: 1.0
  symmetry_weight: 0.01
  axiom_weight: 0.03
  triplet_weight: 0.5
  margin: 1.0

trainer:
  epochs: 2000
  batch_size: 512
  lr: 5e-5
  weight_decay: 5e-5
