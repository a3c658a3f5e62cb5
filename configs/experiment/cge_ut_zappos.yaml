# @package _global_
# CGE on UT-Zappos (Naeem et al., 2021), with a tuned backbone. budget=cpu is the frozen form.
# The authors train again for the open world: add model.negatives=open trainer.select_world=open
#   python -m czsl.train +experiment=cge_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: cge

backbone:
  tuned_blocks: ${published_or_cpu:all,0}
labels:
  vectors: word2vec
model:
  negatives: closed
  embedding_width: 300
trainer:
  epochs: ${published_or_cpu:2000,20}
  lr: ${published_or_cpu:5e-5,6e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  group_lr:
    backbone: 5e-6
  augment: ${published_or_cpu:[crop,flip],[]}
