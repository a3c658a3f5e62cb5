labels:
  vectors: glove
