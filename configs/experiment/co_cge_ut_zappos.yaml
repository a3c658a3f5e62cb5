# @package _global_
# Co-CGE on UT-Zappos (Mancini et al., 2022), with a tuned backbone. budget=cpu is the frozen form.
# Its open form: add model.negatives=open trainer.select_world=open
#   python -m czsl.train +experiment=co_cge_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: co_cge

backbone:
  tuned_blocks: ${published_or_cpu:all,0}
labels:
  vectors: word2vec
model:
  negatives: closed
  hidden_width: 300
  logit_scale: 50.0
  open_hidden_width: 300
  margin: 1.0
trainer:
  epochs: ${published_or_cpu:2000,20}
  lr: ${published_or_cpu:5e-5,2e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  group_lr:
    backbone: 5e-6
  augment: ${published_or_cpu:[crop,flip],[]}
