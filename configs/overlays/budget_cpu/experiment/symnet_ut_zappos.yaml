trainer:
  epochs: 6
  lr: 1.5e-3
  average_epochs: 1
  patience: 5
  batch_size: 128  # more steps for the same arithmetic
