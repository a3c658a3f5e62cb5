# @package _global_
# OADis on VAW-CZSL (Saini et al., 2022).
# The authors choose the epoch by top-3 AUC: add topk=3, which makes every reported metric top-3 as well.
#   czsl train +experiment=oadis_vaw_czsl
defaults:
  - override /dataset: vaw_czsl
  - override /model: oadis

labels:
  vectors: glove
model:
  word_dropout: 0.2
  composer: gated
  negatives: closed
  imagined_weight: 0.125
trainer:
  schedule: step
  step_epochs: [70]
  augment: [crop, flip]
  select_from: 10
