# @package _global_
# Independent attribute and object classifiers on Clothing16K.
#   czsl train +experiment=primitives_clothing16k
defaults:
  - override /dataset: clothing16k
  - override /model: primitives

labels:
  vectors: word2vec
