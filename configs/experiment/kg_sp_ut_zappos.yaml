# @package _global_
# KG-SP on UT-Zappos (Karthik et al., 2022), with a tuned backbone. budget=cpu is the frozen form.
# The authors' filter removes no pair of this dataset, so it is left off.
#   python -m czsl.train +experiment=kg_sp_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: kg_sp

backbone:
  tuned_blocks: ${published_or_cpu:all,0}
trainer:
  epochs: ${published_or_cpu:50,25}
  lr: ${published_or_cpu:5e-5,3e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  group_lr:
    backbone: 5e-6
  augment: ${published_or_cpu:[crop,flip],[]}
