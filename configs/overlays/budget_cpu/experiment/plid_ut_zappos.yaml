model:
  sentences: 8
  views: 2
trainer:
  epochs: 5
  accumulate: 1
  lr: 5e-4
feasibility:
  vectors: null
