# @package _global_
# CSP on C-GQA, with its authors' settings, which their code does not confirm.
#   czsl train +experiment=csp_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: csp

trainer:
  weight_decay: 5e-5
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
