# @package _global_
# DFSP on UT-Zappos, with its authors' settings.
#   python -m czsl.train +experiment=dfsp_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: dfsp

trainer:
  epochs: ${published_or_cpu:20,5}
  accumulate: ${published_or_cpu:2,1}
  lr: ${published_or_cpu:5e-4,2e-3}
  select_metric: ${published_or_cpu:loss,auc}
  augment: ${published_or_cpu:[flip,perspective,rotation],[]}
feasibility:
  vectors: ${published_or_cpu:glove,null}
