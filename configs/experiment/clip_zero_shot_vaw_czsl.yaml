# @package _global_
# Zero-shot CLIP on VAW-CZSL.
#   czsl train +experiment=clip_zero_shot_vaw_czsl
defaults:
  - override /dataset: vaw_czsl
  - override /model: clip_zero_shot

feasibility:
  vectors: glove
