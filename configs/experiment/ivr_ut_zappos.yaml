# @package _global_
# IVR on UT-Zappos (Zhang et al., 2022).
#   python -m czsl.train +experiment=ivr_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: ivr

model:
  pair_norm: coordinate
trainer:
  epochs: ${published_or_cpu:100,30}
  lr: ${published_or_cpu:5e-5,1e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
