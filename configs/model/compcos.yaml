# @package _global_
# CompCos, on ADE's backbone and schedule. Its open-world form: model.negatives=open trainer.select_world=open
defaults:
  - override /backbone: dino
  - override /labels: word_tables

model:
  _target_: czsl.models.compcos.CompCos  # its docstring explains each key
  hidden_width: 768
  dropout: 0.5
  logit_scale: 20.0
  negatives: seen
  margin: 0.4  # acts on unseen pairs, so only with other negatives
  margin_epochs: 15

trainer:
  epochs: 300
  batch_size: 128
  lr: 5e-5
  weight_decay: 5e-5
