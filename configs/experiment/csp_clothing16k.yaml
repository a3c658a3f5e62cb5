# @package _global_
# CSP on Clothing16K, with its authors' settings for MIT-States.
#   czsl train +experiment=csp_clothing16k
defaults:
  - override /dataset: clothing16k
  - override /model: csp

trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
