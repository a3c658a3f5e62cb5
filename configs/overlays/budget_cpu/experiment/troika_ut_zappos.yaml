backbone:
  adapter_rank: 8
  gradient_checkpointing: false
trainer:
  epochs: 5
  augment: []
feasibility:
  vectors: null
