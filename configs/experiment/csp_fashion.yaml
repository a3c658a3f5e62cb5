# @package _global_
# CSP at a size for a CPU, for a small CLIP.
#   czsl train +experiment=csp_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: csp

trainer:
  epochs: 15
  batch_size: 128
  accumulate: 1
  lr: 1e-3
