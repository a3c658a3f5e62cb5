# @package _global_
# CAMS on C-GQA, with its authors' settings.
#   czsl train +experiment=cams_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: cams

backbone:
  adapter_blocks: 12
  gradient_checkpointing: true
labels:
  chunk_size: 2048  # so that a step fits in 24 GB
trainer:
  augment: [flip, perspective, rotation]
feasibility:
  vectors: glove
