# @package _global_
# CAMS on MIT-States, with its authors' settings.
#   czsl train +experiment=cams_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: cams

trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
