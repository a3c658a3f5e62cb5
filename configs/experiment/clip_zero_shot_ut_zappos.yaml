# @package _global_
# Zero-shot CLIP on UT-Zappos.
#   python -m czsl.train +experiment=clip_zero_shot_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: clip_zero_shot

feasibility:
  vectors: glove
