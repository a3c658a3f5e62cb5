# @package _global_
# czsl's own model: an MLP and two linear heads on one long image vector.
defaults:
  - override /backbone: pooled
  - override /labels: word_tables

labels:
  vectors: random

model:
  _target_: czsl.models.blend.Blend  # its docstring explains each key
  hidden_width: 256
  linear_width: 64  # the rank of each linear head
  dropout: 0.5      # on the image vector, and inside the MLP
  pair_scale: 20.0
  linear_scale: 5.0
  prior_weight: 1.0  # of the open world's prior on unseen pairs; 0 turns it off

trainer:
  epochs: 60
  patience: 5
  batch_size: 128
  lr: 1e-3
  average_epochs: 3
