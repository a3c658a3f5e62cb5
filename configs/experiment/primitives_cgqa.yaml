# @package _global_
# Independent attribute and object classifiers on C-GQA.
#   czsl train +experiment=primitives_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: primitives

labels:
  vectors: word2vec
