# @package _global_
# SymNet on UT-Zappos (Li et al., 2020).
# The settings are those of the port by CGE's authors.
#   python -m czsl.train +experiment=symnet_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: symnet

labels:
  vectors: fasttext
trainer:
  epochs: ${published_or_cpu:2000,6}
  lr: ${published_or_cpu:5e-5,1.5e-3}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  batch_size: ${published_or_cpu:512,128}  # more steps for the same arithmetic
