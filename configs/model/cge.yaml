# @package _global_
# CGE, in its frozen form.
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_vectors

labels:
  trained: false

model:
  _target_: czsl.models.cge.Cge  # its docstring explains each key
  negatives: seen  # the pairs of the graph; the loss is always over seen pairs
  hidden_width: 4096
  embedding_width: 512
  dropout: 0.5
  image_form: auto  # frozen or tuned; auto follows the backbone

trainer:
  epochs: 200
  batch_size: 128
  lr: 5e-5
  weight_decay: 5e-5
