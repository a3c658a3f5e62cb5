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
recipe: paper  # or released, the settings of the authors' code, which RAPR and ADE take by default
budget: published  # or cpu: the experiment's short schedule, for two cores
topk: 1
init_from: null  # a run whose weights this one starts from; names are matched, and new ones start as usual
data_dir: ${oc.env:CZSL_DATA,data}

trainer:
  epochs: 20
  batch_size: 128       # over all processes
  accumulate: 1         # batches per optimiser step
  optimizer: adam       # or adamw, sgd
  lr: 1e-4
  group_lr:             # a rate of its own for any module or parameter, by name: +trainer.group_lr.labels=1e-5
    backbone: null
  weight_decay: 0.0
  momentum: 0.9         # SGD's
  eps: 1e-8             # Adam's
  clip_norm: null       # of the whole gradient
  schedule: constant    # or cosine, step
  warmup_epochs: 0      # the rate first rises from 0 over this many
  step_epochs: 10       # schedule=step: every so many epochs, or after each of a list,
  step_factor: 0.1      # the rate is multiplied by this
  average_epochs: 0     # evaluate a moving average of the weights over about this many epochs
  augment: []           # any of crop, flip, perspective, rotation; training then cannot use cached tokens
  select_world: closed  # the best epoch is chosen in this world,
  select_metric: auc    # by this validation metric, or by the validation loss,
  select_from: 1        # from this epoch on
  patience: null        # stop after this many epochs without a better one
  gradient_norms: true  # log each loss term's gradient norm, on one batch per epoch
  compile: false

word_vectors:
  glove: ${data_dir}/word_vectors/glove.6B.300d.txt
  word2vec: ${data_dir}/word_vectors/GoogleNews-vectors-negative300.bin.gz
  fasttext: ${data_dir}/word_vectors/cc.en.300.vec.gz
  numberbatch: ${data_dir}/word_vectors/numberbatch-en.txt
  text_encoder: sentence-transformers/all-MiniLM-L6-v2

feasibility:           # the open world's filter
  vectors: null        # any of word_vectors, or clip; null is no filter
  measure: companions  # or relatedness: the cosine between a pair's two words
  threshold: null      # null: chosen on validation

wandb:
  mode: disabled  # or offline, online
  project: czsl
  entity: null
  group: null     # null: in a sweep, the name of its folder
