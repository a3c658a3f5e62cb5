# Trained word vectors with a linear composer.
_target_: czsl.labels.word_tables.WordTables
vectors: text_encoder  # where they start: text_encoder, word2vec, glove, clip or random
