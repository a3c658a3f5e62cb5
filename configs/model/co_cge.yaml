# @package _global_
# Co-CGE, in its frozen form. Its open form: model.negatives=open trainer.select_world=open
defaults:
  - override /backbone: resnet18_tv
  - override /labels: word_vectors

labels:
  trained: false

model:
  _target_: czsl.models.co_cge.CoCge  # its docstring explains each key
  negatives: seen  # the pairs of the graph; with open, also the classes of the loss
  hidden_width: 4096
  embedding_width: 512
  dropout: 0.5
  logit_scale: 20.0
  image_form: auto  # frozen or tuned; auto follows the backbone
  open_hidden_width: 600  # these three describe the open form
  margin: 0.4
  margin_epochs: 15

trainer:
  epochs: 200
  batch_size: 128
  lr: 5e-5
  weight_decay: 5e-5
