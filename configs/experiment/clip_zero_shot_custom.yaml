# @package _global_
# Zero-shot CLIP on your own data.
#   czsl train +experiment=clip_zero_shot_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: clip_zero_shot
