# @package _global_
# Zero-shot CLIP on UT-Zappos.
#   czsl train +experiment=clip_zero_shot_ut_zappos
# budget=cpu drops the feasibility filter, as it does for the methods that train.
defaults:
  - override /dataset: ut_zappos
  - override /model: clip_zero_shot

feasibility:
  vectors: glove
