# @package _global_
# CANet on MIT-States (Wang et al., 2023).
#   czsl train +experiment=canet_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: canet

labels:
  random_width: 600
model:
  logit_scale: 20.0
  primitive_weight: 0.2
trainer:
  epochs: 800
