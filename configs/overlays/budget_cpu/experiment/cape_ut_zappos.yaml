backbone:
  tuned_blocks: 0
trainer:
  epochs: 30
  lr: 6e-4
  average_epochs: 1
  patience: 5
  batch_size: 256  # a step's cost is nearly all in the pairs, whatever the batch
  augment: []
