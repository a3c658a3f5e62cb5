# @package _global_
# CAPE, in its frozen form.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_vectors

labels:
  trained: false

model:
  _target_: czsl.models.cape.Cape  # its docstring explains each key
  heads: 6
  hidden_width: 4096
  dropout: 0.5
  attention_dropout: 0.1
  logit_scale: 25.0
  exact_open_pairs: 30000  # in a larger open world, pairs attend only to the closed world's: an approximation
  image_form: auto  # frozen or tuned; auto follows the backbone

trainer:
  epochs: 120
  batch_size: 30
  lr: 5e-5
  weight_decay: 5e-5
