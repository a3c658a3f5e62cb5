trainer:
  epochs: 30
  lr: 3e-4
  average_epochs: 1
  patience: 5
