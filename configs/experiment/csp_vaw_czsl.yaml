# @package _global_
# CSP on VAW-CZSL, with its authors' settings for MIT-States.
#   czsl train +experiment=csp_vaw_czsl
defaults:
  - override /dataset: vaw_czsl
  - override /model: csp

trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
