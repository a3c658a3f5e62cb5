# @package _global_
# Troika, with its authors' values for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

backbone:
  adapter_blocks: all
  adapter_rank: 64
  gradient_checkpointing: true  # without it, ViT-L/14 keeps about 0.3 GB per image

labels:
  train_prefix: true
  layout: shared

model:
  _target_: czsl.models.troika.Troika  # its docstring explains each key
  layers: 3              # N
  traction_dropout: 0.1
  head_dropout: 0.5
  primitive_weight: 1.0  # w
  fusion: logit          # Sc + p(a) p(o), as released; or probability: p(c) + p(a) p(o)
  shortlist: null        # an approximation: the traction of only so many seen and unseen pairs per image
  negatives: seen

trainer:
  epochs: 10
  batch_size: 64
  lr: 1e-4
  weight_decay: 1e-5
  schedule: step
  step_epochs: 5
  step_factor: 0.5
