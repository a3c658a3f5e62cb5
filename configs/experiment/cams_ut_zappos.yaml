# @package _global_
# CAMS on UT-Zappos, with its authors' settings.
#   python -m czsl.train +experiment=cams_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: cams

backbone:
  adapter_blocks: ${published_or_cpu:9,2}
  adapter_rank: ${published_or_cpu:64,8}
model:
  queries: ${published_or_cpu:32,8}
  heads: ${published_or_cpu:8,1}
  global_share: 0.65
trainer:
  epochs: ${published_or_cpu:15,5}
  lr: ${published_or_cpu:2.5e-4,2e-3}
  step_epochs: ${published_or_cpu:1,2}
  augment: ${published_or_cpu:[flip,perspective,rotation],[]}
feasibility:
  vectors: ${published_or_cpu:glove,null}
