# @package _global_
# The CLIP model that validates best (docs/results.md): RAPR's three paths without retrieval, held to zero-shot CLIP.
#   czsl train +experiment=best_clip_custom dataset.root=DIR
defaults:
  - override /dataset: custom
  - override /model: rapr

recipe: paper
backbone:
  mirror: true
labels:
  dropout: 0.15
model:
  pair_plain_share: 0.8
  retrieval: false
  debias_weight: 0.0
  retrieval_loss_weight: 0.0
  anchor_weight: 0.15
trainer:
  epochs: 20
  accumulate: 1
  lr: 1e-3
  average_epochs: 2
  augment: []
