# @package _global_
# Independent attribute and object classifiers on MIT-States.
#   python -m czsl.train +experiment=primitives_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: primitives

labels:
  vectors: word2vec
