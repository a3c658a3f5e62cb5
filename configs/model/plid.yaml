# @package _global_
# PLID, with its authors' values for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

labels:
  train_prefix: true

model:
  _target_: czsl.models.plid.Plid  # its docstring explains each key
  descriptions: null     # a file of scripts/describe_pairs.py; null takes fixed templates, unlike the paper
  sentences: 64          # M
  views: 8               # N
  dropout: 0.5
  primitive_weight: 0.1  # w
  smoothing: 0.0         # eps
  grouped_margin: false  # true: between objects, not between pairs
  negatives: seen

trainer:
  epochs: 50
  batch_size: 64
  accumulate: 2
  lr: 5e-5
  weight_decay: 2e-5
  eps: 1e-4
  schedule: step
  step_epochs: 10
  step_factor: 0.5
