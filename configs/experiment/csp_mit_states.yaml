# @package _global_
# CSP on MIT-States, with its authors' settings.
#   czsl train +experiment=csp_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: csp

trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
