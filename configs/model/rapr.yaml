# @package _global_
# RAPR, with the values for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: soft_prompts

recipe: released  # these are the paper's values, and overlays/recipe_released has what the authors' code changes

model:
  _target_: czsl.models.rapr.Rapr  # its docstring explains each key
  adapter: mlp
  adapter_dropout: 0.3
  pair_plain_share: 0.9
  primitive_plain_share: 0.2
  logit_scale: null      # null: CLIP's, or 20 with word tables
  primitive_weight: 0.2  # lambda1
  negatives: seen
  retrieval: true        # RM in Table 4
  database_update: before_epoch
  images_per_primitive: 16  # N_D
  same_images: false     # in both databases
  neighbours: 16         # K
  neighbour_scale: 1.0
  neighbour_gradient: true
  retrieved_share: 0.5   # beta
  exclude: none
  debias_loss: positive_cosine
  debias_weight: 1.0     # lambda2
  retrieval_loss: sigmoid_mean
  retrieval_loss_neighbours: 512  # M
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
