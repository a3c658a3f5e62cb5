# @package _global_
# czsl's own model on a frozen CLIP: a trained correction of zero-shot CLIP, and a linear discriminant.
defaults:
  - override /backbone: clip
  - override /labels: offset_prompts

model:
  _target_: czsl.models.tandem.Tandem  # its docstring explains each key
  hidden_width: 512
  dropout: 0.4
  logit_scale: 20.0
  discriminant_weight: 2.5
  patches: true  # false needs only the global token, whose cache is 250 times smaller
  balance: 0.2

trainer:
  epochs: 5
  batch_size: 256
  lr: 1e-3
  schedule: cosine
