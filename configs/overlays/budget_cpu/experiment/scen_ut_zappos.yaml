model:
  contrast_weight: 0.04  # at the authors' weight, its gradient is twice the pair loss's, and few epochs never recover
trainer:
  epochs: 30
  lr: 3e-4
  average_epochs: 1
  patience: 5
