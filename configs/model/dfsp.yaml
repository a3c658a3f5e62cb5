# @package _global_
# DFSP, with its authors' values for MIT-States.
defaults:
  - override /backbone: clip
  - override /labels: csp_prompts

labels:
  train_prefix: true

model:
  _target_: czsl.models.dfsp.Dfsp  # its docstring explains each key
  form: t2i          # or i2t, bif
  plain_share: 0.8   # of CLIP's own embeddings, in the mix on both sides
  dropout: 0.3
  plain_weight: 0.1  # of the loss on CLIP's own embeddings
  primitive_weight: 0.01
  negatives: seen

trainer:
  epochs: 20
  batch_size: 128
  accumulate: 2
  lr: 1e-4
  weight_decay: 1e-5
  schedule: step
  step_epochs: 3
  step_factor: 0.5
