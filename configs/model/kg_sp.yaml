# @package _global_
# KG-SP, on a frozen backbone and without its filter, which needs a file of Numberbatch vectors.
# The filter: feasibility.vectors=numberbatch feasibility.measure=relatedness feasibility.threshold=0.0
defaults:
  - override /backbone: resnet18_tv
  - override /labels: none

model:
  _target_: czsl.models.kg_sp.KgSp  # its docstring explains each key
  hidden_width: 768
  embedding_width: 1024
  dropout: 0.5

trainer:
  epochs: 50
  batch_size: 256
  lr: 5e-5
  weight_decay: 5e-5
  select_world: open
