# @package _global_
# CANet on C-GQA (Wang et al., 2023).
#   czsl train +experiment=canet_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: canet

model:
  logit_scale: 20.0
trainer:
  epochs: 1000
