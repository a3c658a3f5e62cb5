trainer:
  epochs: 5
  batch_size: 128
  accumulate: 1
  lr: 2e-3
  augment: []
feasibility:
  vectors: null
