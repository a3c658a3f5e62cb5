trainer:
  epochs: 40
  average_epochs: 2
