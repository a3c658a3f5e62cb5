# @package _global_
# RAPR on UT-Zappos (Jing et al., 2024, Tables 1, 3 and 4).
#   python -m czsl.train +experiment=rapr_ut_zappos
# budget=cpu is a schedule for a small CLIP: add backbone.name=local-dir:CLIP_DIR.
defaults:
  - override /dataset: ut_zappos
  - override /model: rapr

backbone:
  lora_blocks: ${paper_or_released:0,1}
model:
  adapter: ${paper_or_released:mlp,block}
  pair_plain_share: 0.8
  primitive_plain_share: 0.0
  primitive_weight: 0.8
  images_per_primitive: 128
  neighbours: 32
  retrieved_share: 0.8
  debias_weight: 5.0
  retrieval_loss_neighbours: ${paper_or_released:256,512}
  retrieval_loss_weight: ${paper_or_released:1.0,0.1}
trainer:
  epochs: ${published_or_cpu:20,5}
  accumulate: ${published_or_cpu:2,1}
  lr: ${published_or_cpu:3e-4,1e-3}
  augment: ${published_or_cpu:[flip,perspective,rotation],[]}
  select_metric: ${paper_or_released:auc,unseen}
feasibility:
  vectors: ${published_or_cpu:glove,null}
  threshold: ${paper_or_released:null,${if_filtered:0.4}}
