# @package _global_
# CoOp on C-GQA, with the settings of CSP's authors, which their code does not confirm.
#   czsl train +experiment=coop_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: coop

trainer:
  weight_decay: 5e-5
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
