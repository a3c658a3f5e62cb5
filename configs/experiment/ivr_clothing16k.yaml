# @package _global_
# IVR on Clothing16K (Zhang et al., 2022).
#   czsl train +experiment=ivr_clothing16k
defaults:
  - override /dataset: clothing16k
  - override /model: ivr

model:
  pair_norm: coordinate
trainer:
  epochs: 300
