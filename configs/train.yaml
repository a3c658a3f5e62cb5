# python -m czsl.train +experiment=NAME
# python -m czsl.train model=NAME dataset=NAME
# docs/configuration.md explains every key. A model sets its own backbone, labels and trainer values.
defaults:
  - common
  - machine
  - _self_
  - dataset: custom
  - backbone: clip
  - labels: word_tables
  - model: rapr

seed: 0
recipe: paper  # or released: the settings of the authors' code
budget: published  # or cpu: the experiment's short schedule, for two cores
topk: 1
data_dir: ${oc.env:CZSL_DATA,data}

trainer:
  epochs: 20
  batch_size: 128       # over all processes
  accumulate: 1         # batches per optimiser step
  lr: 1e-4
  weight_decay: 0.0
  schedule: constant    # or cosine
  average_epochs: 0     # evaluate a moving average of the weights over about this many epochs
  augment: []           # any of flip, perspective, rotation; training then cannot use cached tokens
  select_world: closed  # the best epoch is chosen in this world
  select_metric: auc    # and by this validation metric
  gradient_norms: true  # log each loss term's gradient norm, on one batch per epoch
  compile: false

word_vectors:
  glove: ${data_dir}/word_vectors/glove.6B.300d.txt
  word2vec: ${data_dir}/word_vectors/GoogleNews-vectors-negative300.bin.gz
  text_encoder: sentence-transformers/all-MiniLM-L6-v2

feasibility:       # the open world's filter
  vectors: null    # glove, word2vec, text_encoder or clip; null is no filter
  threshold: null  # null: chosen on validation

wandb:
  mode: disabled  # or offline, online
  project: czsl
  entity: null
  group: null     # null: in a sweep, the name of its folder
