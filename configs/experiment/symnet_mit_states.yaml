# @package _global_
# SymNet on MIT-States (Li et al., 2020).
# The settings are those of the port by CGE's authors.
#   czsl train +experiment=symnet_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: symnet

labels:
  vectors: glove
model:
  object_weight: 0.1
trainer:
  batch_size: 450
