backbone:
  lora_blocks: 1
model:
  adapter: block
  retrieval_loss_neighbours: 512
  retrieval_loss_weight: 0.1
trainer:
  select_metric: unseen
feasibility:
  threshold: 0.4
