# @package _global_
# ProtoProp on UT-Zappos (Ruis et al., 2021), with a tuned backbone. budget=cpu is the frozen form.
#   czsl train +experiment=protoprop_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: protoprop

backbone:
  tuned_blocks: all  # at the full trainer.lr
model:
  negatives: closed
trainer:
  epochs: 35
  lr: 5e-5
  average_epochs: 0
  patience: null
  augment: [crop, flip]
