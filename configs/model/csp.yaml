# @package _global_
# CSP, with its authors' values for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

model:
  _target_: czsl.models.csp.Csp  # its docstring explains each key
  negatives: seen

trainer:
  epochs: 20
  batch_size: 64
  accumulate: 2
  lr: 5e-5
  weight_decay: 1e-5
