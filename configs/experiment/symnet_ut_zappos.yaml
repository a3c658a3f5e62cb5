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
  epochs: ${published_or_cpu:2000,11}
  lr: ${published_or_cpu:5e-5,5e-4}
  batch_size: ${published_or_cpu:512,128}  # more steps for the same arithmetic
