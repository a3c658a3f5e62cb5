# @package _global_
# Troika on UT-Zappos, with its authors' settings.
#   czsl train +experiment=troika_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: troika

backbone:
  adapter_rank: 64
  gradient_checkpointing: true
model:
  layers: 2
  traction_dropout: 0.0
trainer:
  epochs: 15
  batch_size: 128
  lr: 5e-4
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
