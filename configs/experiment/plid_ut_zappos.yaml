# @package _global_
# PLID on UT-Zappos, with its authors' settings. As published, it needs model.descriptions=FILE.
#   czsl train +experiment=plid_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: plid

backbone:
  tuned_blocks: 1
model:
  sentences: 32
  views: 8
  dropout: 0.1
  primitive_weight: 0.01
  smoothing: 0.001
trainer:
  epochs: 25
  batch_size: 128
  accumulate: 2
  lr: 1e-4
  weight_decay: 1e-5
  step_epochs: 5
feasibility:
  vectors: glove
