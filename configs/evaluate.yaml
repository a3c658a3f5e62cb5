# python -m czsl.evaluate checkpoint=RUN_DIR_OR_FILE
# python -m czsl.evaluate scores=FILE.npz
defaults:
  - common
  - machine
  - _self_

checkpoint: null
scores: null

# Null keeps the checkpoint's value.
topk: null
dataset:
  root: null
  skip_bad_images: null
backbone:
  name: null
labels:
  chunk_size: null
model:
  fusion: null     # ADE
  inference: null  # ADE
feasibility:
  threshold: null
