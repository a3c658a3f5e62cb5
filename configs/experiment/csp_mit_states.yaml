# @package _global_
# CSP on MIT-States.
#   python -m czsl.train +experiment=csp_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: csp

feasibility:
  vectors: glove
