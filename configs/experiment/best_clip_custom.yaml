# @package _global_
# Our best model on CLIP (docs/results.md). Encoding the images wants a GPU; training from the cache does not.
#   czsl train +experiment=best_clip_custom dataset.root=DIR
#   czsl train +experiment=best_clip_custom dataset=ut_zappos
defaults:
  - override /dataset: custom
  - override /model: tandem

backbone:
  # Off on a benchmark, where the published rows see each image once, and the frozen methods share one cache.
  mirror: ${lacks:dataset.published}
