# @package _global_
# Troika at a size for a CPU, for a small CLIP.
#   czsl train +experiment=troika_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: troika

backbone:
  adapter_rank: 8
  gradient_checkpointing: false
model:
  layers: 2
trainer:
  epochs: 15
  batch_size: 128
  lr: 5e-4
