# @package _global_
# Zero-shot CLIP, with no feasibility filter.
#   czsl train +experiment=clip_zero_shot_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: clip_zero_shot
