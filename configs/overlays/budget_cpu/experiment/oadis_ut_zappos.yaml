labels:
  vectors: word2vec
trainer:
  epochs: 9
  lr: 1e-3
  average_epochs: 1
  patience: 5
  step_epochs: [3]
  augment: []
  select_from: 1
