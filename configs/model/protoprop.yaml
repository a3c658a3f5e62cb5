# @package _global_
# ProtoProp, on a frozen backbone.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: none

model:
  _target_: czsl.models.protoprop.ProtoProp  # its docstring explains each key
  negatives: seen  # the pairs of the graph, and the classes of the loss
  prototype_width: 256
  embedding_width: 512
  independence_weight: 10.0
  cluster_weight: 0.01
  separation_weight: 0.01

trainer:
  epochs: 35
  batch_size: 128
  lr: 5e-5
  weight_decay: 5e-5
  select_metric: hm
