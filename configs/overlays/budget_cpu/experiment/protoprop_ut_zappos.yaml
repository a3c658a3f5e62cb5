backbone:
  tuned_blocks: 0
trainer:
  epochs: 12
  lr: 3e-3
  average_epochs: 1
  patience: 5
  augment: []
