# @package _global_
# Zero-shot CLIP on MIT-States.
#   czsl train +experiment=clip_zero_shot_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: clip_zero_shot

feasibility:
  vectors: glove
