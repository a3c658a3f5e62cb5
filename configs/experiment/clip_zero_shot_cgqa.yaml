# @package _global_
# Zero-shot CLIP on C-GQA.
#   czsl train +experiment=clip_zero_shot_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: clip_zero_shot

feasibility:
  vectors: glove
