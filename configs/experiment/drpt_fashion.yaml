# @package _global_
# DRPT at a size for a CPU, for a small CLIP.
#   czsl train +experiment=drpt_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: drpt

model:
  stage_epochs: 1
trainer:
  accumulate: 1
  lr: 1e-3
