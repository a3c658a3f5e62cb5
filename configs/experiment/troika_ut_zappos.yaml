# @package _global_
# Troika on UT-Zappos, with its authors' settings.
#   python -m czsl.train +experiment=troika_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: troika

backbone:
  adapter_rank: ${published_or_cpu:64,8}
  gradient_checkpointing: ${published_or_cpu:true,false}
model:
  layers: 2
  traction_dropout: 0.0
trainer:
  epochs: ${published_or_cpu:15,5}
  batch_size: 128
  lr: 5e-4
  augment: ${published_or_cpu:[flip,perspective,rotation],[]}
feasibility:
  vectors: ${published_or_cpu:glove,null}
