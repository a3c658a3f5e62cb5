backbone:
  tuned_blocks: 0
trainer:
  epochs: 20
  lr: 2e-4
  average_epochs: 1
  patience: 5
  augment: []
