# @package _global_
# CANet on UT-Zappos (Wang et al., 2023).
#   python -m czsl.train +experiment=canet_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: canet

trainer:
  epochs: ${published_or_cpu:500,15}
  lr: ${published_or_cpu:5e-5,1e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
