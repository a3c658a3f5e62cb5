model:
  stage_epochs: 1
trainer:
  epochs: 6
  accumulate: 1
  lr: 1e-3
  select_metric: auc
  select_from: 1
  augment: []
feasibility:
  vectors: null
