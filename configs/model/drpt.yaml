# @package _global_
# DRPT, with its authors' values for UT-Zappos.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

model:
  _target_: czsl.models.drpt.Drpt  # its docstring explains each key
  weight_direction: usual  # or unusual: the pairs that weigh more, by their primitives' numbers of partners
  weight_strength: 5.0
  stage_epochs: 3          # K; null trains both name tables throughout
  negatives: seen

trainer:
  epochs: 15
  batch_size: 128
  accumulate: 2
  lr: 5e-4
  weight_decay: 1e-5
