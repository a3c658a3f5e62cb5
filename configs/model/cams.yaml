# @package _global_
# CAMS, with its authors' values for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

backbone:
  adapter_blocks: 8  # M
  adapter_rank: 128

labels:
  train_prefix: true
  layout: shared

model:
  _target_: czsl.models.cams.Cams  # its docstring explains each key
  queries: 32
  heads: 8            # of each path's block
  global_share: 0.85  # beta
  attribute_weight: 0.5
  object_weight: 0.5
  dropout: 0.5        # of the queries and of each path's embedding
  block_dropout: 0.1
  negatives: seen

trainer:
  epochs: 15
  batch_size: 64
  lr: 1e-4
  weight_decay: 1e-5
  schedule: step
  step_epochs: 5
  step_factor: 0.5
