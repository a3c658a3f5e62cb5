# Word vectors without a composer, for a model that has its own.
_target_: czsl.labels.word_tables.WordVectors
vectors: text_encoder  # as for word_tables
trained: true
random_width: 300      # these two describe vectors=random
random_deviation: 1.0
