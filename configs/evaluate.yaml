# python -m czsl.evaluate checkpoint=RUN_DIR_OR_FILE
# python -m czsl.evaluate scores=FILE.npz
defaults:
  - common
  - machine
  - _self_

checkpoint: null
scores: null
save_scores: false  # also write each split's scores and embeddings as .npz files

# Null keeps the checkpoint's value.
topk: null
precision: null
dataset:
  root: null
  skip_bad_images: null
backbone:
  name: null
  second: null  # backbone=pooled
  pretrained: null  # where its weights file is, if it has moved
labels:
  chunk_size: null
model:
  fusion: null        # ADE, Troika
  inference: null     # ADE
  shortlist: null     # Troika
  descriptions: null  # PLID
  exact_open_pairs: null  # CAPE
feasibility:
  vectors: null       # any of word_vectors, or clip; none turns the filter off
  measure: null
  threshold: null
word_vectors:         # for a new feasibility.vectors
  glove: null
  word2vec: null
  fasttext: null
  numberbatch: null
  text_encoder: null
