# @package _global_
# CoOp, with the values that CSP's authors use for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

labels:
  train_prefix: true
  train_names: false
  dropout: 0.0

model:
  _target_: czsl.models.coop.Coop  # its docstring explains each key
  negatives: seen

trainer:
  epochs: 20
  batch_size: 64
  accumulate: 2
  lr: 5e-5
  weight_decay: 1e-5
