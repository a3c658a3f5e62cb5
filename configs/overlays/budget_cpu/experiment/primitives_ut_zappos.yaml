trainer:
  epochs: 40
