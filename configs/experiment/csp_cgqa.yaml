# @package _global_
# CSP on C-GQA, with its authors' settings for MIT-States.
#   python -m czsl.train +experiment=csp_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: csp

feasibility:
  vectors: glove
