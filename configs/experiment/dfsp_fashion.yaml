# @package _global_
# DFSP at a size for a CPU, for a small CLIP.
#   czsl train +experiment=dfsp_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: dfsp

trainer:
  epochs: 15
  accumulate: 1
  lr: 5e-4
  step_epochs: 5
