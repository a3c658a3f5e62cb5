# @package _global_
# SCEN on UT-Zappos (Li et al., 2022).
#   python -m czsl.train +experiment=scen_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: scen

labels:
  vectors: word2vec
trainer:
  epochs: ${published_or_cpu:300,30}
  lr: ${published_or_cpu:5e-5,3e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
