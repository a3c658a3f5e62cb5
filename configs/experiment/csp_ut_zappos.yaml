# @package _global_
# CSP on UT-Zappos, with its authors' settings for MIT-States.
#   python -m czsl.train +experiment=csp_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: csp

feasibility:
  vectors: glove
