# @package _global_
# Zero-shot CLIP on Clothing16K.
#   czsl train +experiment=clip_zero_shot_clothing16k
defaults:
  - override /dataset: clothing16k
  - override /model: clip_zero_shot

feasibility:
  vectors: glove
