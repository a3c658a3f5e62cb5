# @package _global_
# RAPR, with the values for MIT-States. docs/rapr.md explains each key.
defaults:
  - override /backbone: clip
  - override /labels: soft_prompts

model:
  _target_: czsl.models.rapr.Rapr
  adapter: mlp
  adapter_dropout: 0.3
  pair_plain_share: 0.9
  primitive_plain_share: 0.2
  logit_scale: null      # null: CLIP's, or 20 with word tables
  primitive_weight: 0.2  # lambda1
  negatives: seen
  retrieval: true        # RM in Table 4
  images_per_primitive: ${paper_or_released:16,128}  # N_D
  neighbours: 16         # K
  neighbour_scale: ${paper_or_released:1.0,10.0}
  neighbour_gradient: ${paper_or_released:true,false}
  retrieved_share: 0.5   # beta
  exclude: none
  debias_loss: ${paper_or_released:cosine,probability}
  debias_weight: 1.0     # lambda2
  retrieval_loss: ${paper_or_released:sigmoid,balanced}
  retrieval_loss_neighbours: ${paper_or_released:512,128}  # M
  retrieval_loss_weight: 0.1  # lambda3
  anchor_weight: 0.0     # ours: holds unseen pairs to zero-shot CLIP
  anchor_pairs: 1024

trainer:
  epochs: 20
  batch_size: 128
  accumulate: 2
  lr: 1e-4
  weight_decay: 1e-5
  augment: [flip, perspective, rotation]
