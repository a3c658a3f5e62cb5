# @package _global_
# CoOp on MIT-States, with the settings of CSP's authors.
#   czsl train +experiment=coop_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: coop

trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
