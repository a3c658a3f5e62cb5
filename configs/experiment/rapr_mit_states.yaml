# @package _global_
# RAPR on MIT-States (Jing et al., 2024, Tables 1 and 3).
#   python -m czsl.train +experiment=rapr_mit_states
defaults:
  - override /dataset: mit_states
  - override /model: rapr

backbone:
  lora_blocks: ${paper_or_released:0,1}
feasibility:
  vectors: glove
  threshold: ${paper_or_released:null,${if_filtered:0.4}}
