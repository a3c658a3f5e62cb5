# @package _global_
# CSP on your own data.
#   czsl train +experiment=csp_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: csp

trainer:
  accumulate: 1
  lr: 5e-4
