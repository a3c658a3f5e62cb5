# @package _global_
# RAPR on UT-Zappos (Jing et al., 2024, Tables 1, 3 and 4).
#   czsl train +experiment=rapr_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: rapr

backbone:
  lora_blocks: 0
model:
  adapter: mlp
  pair_plain_share: 0.8
  primitive_plain_share: 0.0
  primitive_weight: 0.8
  images_per_primitive: 128
  same_images: false
  neighbours: 32
  retrieved_share: 0.8
  debias_loss: positive_cosine
  debias_weight: 5.0
  retrieval_loss: sigmoid_mean
  retrieval_loss_neighbours: 256
  retrieval_loss_weight: 1.0
trainer:
  epochs: 20
  batch_size: 128
  accumulate: 2
  lr: 3e-4
  lr_width: null
  group_lr:
    labels: null
  augment: [flip, perspective, rotation]
  select_metric: auc
feasibility:
  vectors: glove
  threshold: null
