model:
  retrieval_loss_neighbours: 32
feasibility:
  threshold: 0.4
