# @package _global_
# OADis on UT-Zappos (Saini et al., 2022).
#   python -m czsl.train +experiment=oadis_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: oadis

labels:
  vectors: ${published_or_cpu:glove,word2vec}
model:
  negatives: closed
trainer:
  epochs: ${published_or_cpu:300,9}
  lr: ${published_or_cpu:1e-4,1e-3}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  schedule: step
  step_epochs: ${published_or_cpu:[50],[3]}
  step_factor: 0.5
  augment: ${published_or_cpu:[crop,flip],[]}
  select_from: ${published_or_cpu:50,1}
