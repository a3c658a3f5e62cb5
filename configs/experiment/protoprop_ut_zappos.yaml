# @package _global_
# ProtoProp on UT-Zappos (Ruis et al., 2021), with a tuned backbone. budget=cpu is the frozen form.
#   python -m czsl.train +experiment=protoprop_ut_zappos
defaults:
  - override /dataset: ut_zappos
  - override /model: protoprop

backbone:
  tuned_blocks: ${published_or_cpu:all,0}  # at the full trainer.lr
model:
  negatives: closed
trainer:
  epochs: ${published_or_cpu:35,12}
  lr: ${published_or_cpu:5e-5,3e-3}
  average_epochs: ${published_or_cpu:0,1}
  patience: ${published_or_cpu:null,5}
  augment: ${published_or_cpu:[crop,flip],[]}
