trainer:
  epochs: 15
  lr: 1e-4
  average_epochs: 1
  patience: 5
