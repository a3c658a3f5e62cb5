# @package _global_
# Independent attribute and object classifiers on VAW-CZSL.
#   czsl train +experiment=primitives_vaw_czsl
defaults:
  - override /dataset: vaw_czsl
  - override /model: primitives

labels:
  vectors: word2vec
