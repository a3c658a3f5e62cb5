# @package _global_
# Independent attribute and object classifiers on MIT-States.
#   czsl train +experiment=primitives_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: primitives

labels:
  vectors: word2vec
