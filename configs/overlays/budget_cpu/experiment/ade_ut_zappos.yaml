model:
  emd_images: 16  # on DINO's 196 patches, the whole batch's EMD would take hours an epoch
trainer:
  epochs: 7
  lr: 1e-4
  average_epochs: 1
