# @package _global_
# CAMS on UT-Zappos, with its authors' settings.
#   czsl train +experiment=cams_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: cams

backbone:
  adapter_blocks: 9
  adapter_rank: 64
model:
  queries: 32
  heads: 8
  global_share: 0.65
trainer:
  epochs: 15
  lr: 2.5e-4
  step_epochs: 1
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
