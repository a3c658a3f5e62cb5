# @package _global_
# PLID at a size for a CPU, for a small CLIP.
#   czsl train +experiment=plid_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: plid

model:
  sentences: 8
  views: 2
trainer:
  epochs: 15
  batch_size: 128
  accumulate: 1
  lr: 5e-4
  step_epochs: 5
