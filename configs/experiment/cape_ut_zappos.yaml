# @package _global_
# CAPE on UT-Zappos (Khan et al., 2023), with a tuned backbone. budget=cpu is the frozen form.
#   python -m czsl.train +experiment=cape_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: cape

backbone:
  tuned_blocks: ${published_or_cpu:all,0}
labels:
  vectors: [fasttext, word2vec]
model:
  logit_scale: 100.0
trainer:
  epochs: ${published_or_cpu:120,30}
  lr: ${published_or_cpu:5e-5,6e-4}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  batch_size: ${published_or_cpu:30,256}  # a step's cost is nearly all in the pairs, whatever the batch
  group_lr:
    backbone: 5e-6
  augment: ${published_or_cpu:[crop,flip],[]}
