# @package _global_
# CAMS at a size for a CPU, for a small CLIP.
#   czsl train +experiment=cams_fashion dataset.root=DIR backbone.name=local-dir:CLIP_DIR
defaults:
  - override /dataset: fashion
  - override /model: cams

backbone:
  adapter_blocks: 2
  adapter_rank: 8
model:
  queries: 8
  heads: 1
trainer:
  batch_size: 128
  lr: 5e-4
