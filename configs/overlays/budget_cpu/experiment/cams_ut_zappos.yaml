backbone:
  adapter_blocks: 2
  adapter_rank: 8
model:
  queries: 8
  heads: 1
trainer:
  epochs: 5
  lr: 2e-3
  step_epochs: 2
  augment: []
feasibility:
  vectors: null
