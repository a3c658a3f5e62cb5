# @package _global_
# Troika on MIT-States, with its authors' settings.
#   czsl train +experiment=troika_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: troika

trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
