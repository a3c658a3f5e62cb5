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
precision: null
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
  vectors: null    # glove, word2vec, text_encoder or clip; none turns the filter off
  threshold: null
word_vectors:      # for a new feasibility.vectors
  glove: null
  word2vec: null
  text_encoder: null
