# @package _global_
# The model to try first on your own photos (docs/results.md). It needs no GPU and no word vectors.
#   czsl train +experiment=best_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: blend
