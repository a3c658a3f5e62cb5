# @package _global_
# RAPR on C-GQA (Jing et al., 2024, Tables 1 and 3).
#   czsl train +experiment=rapr_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: rapr

backbone:
  lora_blocks: 12
model:
  pair_plain_share: 0.8
  images_per_primitive: 16
  debias_weight: 5.0
  retrieval_loss_neighbours: 512
trainer:
  batch_size: 16
  accumulate: 1
  lr: 3e-4
feasibility:
  vectors: glove
  threshold: null
