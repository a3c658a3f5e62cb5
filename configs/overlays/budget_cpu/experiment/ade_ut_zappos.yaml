trainer:
  epochs: 7
  lr: 1e-4
  average_epochs: 1
