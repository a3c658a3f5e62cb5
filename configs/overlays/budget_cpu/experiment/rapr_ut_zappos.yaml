backbone:
  lora_blocks: 0
trainer:
  epochs: 5
  accumulate: 1
  lr: 1e-3
  augment: []
feasibility:
  vectors: null
