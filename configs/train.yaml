# czsl train +experiment=NAME                 train a method with its settings for a dataset
# czsl train model=NAME dataset=NAME          or choose the parts yourself
# czsl train -m +experiment=NAME seed=0,1,2   run a sweep: a job for each value
# czsl train resume=RUN_DIR                   continue a run
#
# A model or an experiment sets its own backbone, labels and trainer values over the defaults here.
# To see those, and the keys under model, backbone and labels, add --cfg job.
defaults:
  - common
  - machine
  - _self_
  - dataset: custom
  - backbone: clip
  - labels: word_tables
  - model: rapr

seed: 0            # decides the initialisation, the order of batches and the augmentation
recipe: paper      # or released, the settings of the authors' code, which RAPR and ADE take by default
budget: published  # or cpu: the experiment's short schedule, for two cores
topk: 1            # an image counts as right if its pair is among this many best
init_from: null    # a run whose weights this one starts from; labels are matched by name
data_dir: ${oc.env:CZSL_DATA,data}  # holds benchmarks and word vectors: CZSL_DATA if that is set

trainer:
  epochs: 20            # passes over the training images
  batch_size: 128       # over all processes
  accumulate: 1         # batches per optimiser step
  optimizer: adam       # or adamw, sgd
  lr: 1e-4              # the learning rate
  lr_width: null        # the backbone width that lr is for; half the width takes twice the rate
  group_lr:  # a learning rate of its own for any module or parameter, by name: +trainer.group_lr.labels=1e-5
    backbone: null      # of the backbone's trained weights; null: trainer.lr
  weight_decay: 0.0     # the optimiser's; decoupled under adamw
  momentum: 0.9         # SGD's
  eps: 1e-8             # Adam's
  clip_norm: null       # clip the whole gradient to this norm
  schedule: constant    # or cosine, step
  warmup_epochs: 0      # the learning rate first rises from 0 over this many
  step_epochs: 10       # schedule=step: every so many epochs, or after each of a list,
  step_factor: 0.1      # the learning rate is multiplied by this
  average_epochs: 0     # evaluate a moving average of the weights over about this many epochs
  augment: []           # any of crop, flip, perspective, rotation; training then cannot use cached tokens
  select_world: closed  # the best epoch is chosen in this world,
  select_metric: auc    # by this validation metric, or by the validation loss,
  select_from: 1        # from this epoch on
  patience: null        # stop after this many epochs without a better one
  gradient_norms: true  # log each loss term's gradient norm, on one batch per epoch
  compile: false        # use torch.compile

word_vectors:
  glove: ${data_dir}/word_vectors/glove.6B.300d.txt  # for vectors=glove
  word2vec: ${data_dir}/word_vectors/GoogleNews-vectors-negative300.bin.gz  # for vectors=word2vec
  fasttext: ${data_dir}/word_vectors/cc.en.300.vec.gz  # for vectors=fasttext
  numberbatch: ${data_dir}/word_vectors/numberbatch-en.txt  # for vectors=numberbatch
  text_encoder: sentence-transformers/all-MiniLM-L6-v2  # a sentence encoder's name or folder

feasibility:           # the open world's filter
  vectors: null        # any of word_vectors, or clip; null is no filter
  measure: companions  # or relatedness: the cosine between a pair's two words
  threshold: null      # pairs below it are ruled out; null: chosen on validation

wandb:            # Weights & Biases
  mode: disabled  # or offline, online
  project: czsl   # the project that the run is logged to
  entity: null    # the user or team; null: your default
  group: null     # of runs; null: in a sweep, the name of its folder
