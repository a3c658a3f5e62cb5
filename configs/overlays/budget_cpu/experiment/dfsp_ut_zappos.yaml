trainer:
  epochs: 5
  accumulate: 1
  lr: 2e-3
  select_metric: auc
  augment: []
feasibility:
  vectors: null
