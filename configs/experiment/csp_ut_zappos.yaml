# @package _global_
# CSP on UT-Zappos, with its authors' settings.
#   python -m czsl.train +experiment=csp_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: csp

labels:
  dropout: 0.2
trainer:
  epochs: ${published_or_cpu:20,5}
  batch_size: ${published_or_cpu:64,128}
  accumulate: ${published_or_cpu:2,1}
  lr: ${published_or_cpu:5e-4,1e-2}
  augment: ${published_or_cpu:[flip,perspective,rotation],[]}
feasibility:
  vectors: ${published_or_cpu:glove,null}
