backbone:
  lora_blocks: 0
trainer:
  epochs: 4
  batch_size: 256  # the authors' 2 x 128, with one pass of the text tower
  accumulate: 1
  lr: 1e-4  # without augmentation, faster adapters soon overfit
  lr_width: 1024
  group_lr:
    labels: 6e-4
  augment: []
  select_metric: auc
feasibility:
  vectors: null
