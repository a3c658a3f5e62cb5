model:
  object_hidden_width: 1024
  fusion: cosine
