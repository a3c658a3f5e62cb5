backbone:
  tuned_blocks: 0
trainer:
  epochs: 25
  lr: 3e-4
  average_epochs: 1
  patience: 5
  augment: []
