# @package _global_
# RAPR on your own data.
#   python -m czsl.train +experiment=rapr_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: rapr

model:
  pair_plain_share: 0.8
  images_per_primitive: 32
  neighbour_scale: 10.0
  neighbour_gradient: false
  debias_loss: probability
  retrieval_loss: balanced
  retrieval_loss_neighbours: 128
trainer:
  batch_size: 64
  accumulate: 1
  lr: 3e-4
  augment: []
