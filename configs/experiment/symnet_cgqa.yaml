# @package _global_
# SymNet on C-GQA (Li et al., 2020).
# The settings are those of the port by CGE's authors.
#   czsl train +experiment=symnet_cgqa
defaults:
  - override /dataset: cgqa
  - override /model: symnet

labels:
  vectors: glove
