# @package _global_
# RAPR on MIT-States (Jing et al., 2024, Tables 1 and 3).
#   czsl train +experiment=rapr_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: rapr

backbone:
  lora_blocks: 0
feasibility:
  vectors: glove
  threshold: null
