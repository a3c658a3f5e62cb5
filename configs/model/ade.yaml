# @package _global_
# ADE, with the values for C-GQA.
defaults:
  - override /backbone: dino
  - override /labels: word_tables

recipe: released  # these are the paper's values, and overlays/recipe_released has what the authors' code changes
emd: exact  # or sinkhorn, an approximation that stays on the GPU

model:
  _target_: czsl.models.ade.Ade  # its docstring explains each key
  pair_attention: self        # CA in Table 4
  primitive_attention: cross  # AA and OA
  hidden_width: 768
  object_hidden_width: 768
  dropout: 0.5
  logit_scale: 50.0
  negatives: seen
  regulariser: emd
  regulariser_weight: 1.0
  emd_images: null  # null: the whole batch
  emd: ${emd}
  fusion: probability
  inference: validated

trainer:
  epochs: 300
  batch_size: 128
  lr: 5e-5
  weight_decay: 5e-5
