backbone:
  lora_blocks: 1
model:
  adapter: block
  same_images: true
  debias_loss: object_probability
  retrieval_loss: balanced_retrieved
  retrieval_loss_neighbours: 512
  retrieval_loss_weight: 0.1
trainer:
  select_metric: unseen
feasibility:
  threshold: 0.4
