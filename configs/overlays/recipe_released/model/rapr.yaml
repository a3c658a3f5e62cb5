model:
  images_per_primitive: 128
  neighbour_scale: 10.0
  neighbour_gradient: false
  debias_loss: probability
  retrieval_loss: balanced
  retrieval_loss_neighbours: 128
