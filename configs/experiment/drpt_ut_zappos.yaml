# @package _global_
# DRPT on UT-Zappos, with its authors' settings.
#   python -m czsl.train +experiment=drpt_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: drpt

model:
  stage_epochs: ${published_or_cpu:3,1}
trainer:
  epochs: ${published_or_cpu:15,6}
  accumulate: ${published_or_cpu:2,1}
  lr: ${published_or_cpu:5e-4,1e-3}
  select_metric: ${published_or_cpu:loss,auc}
  select_from: ${published_or_cpu:7,1}
  augment: ${published_or_cpu:[flip,perspective,rotation],[]}
feasibility:
  vectors: ${published_or_cpu:glove,null}
