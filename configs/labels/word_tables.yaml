# Word vectors with a linear composer.
_target_: czsl.labels.word_tables.WordTables
vectors: text_encoder  # text_encoder, word2vec, glove, fasttext, clip or random; a list puts several side by side
trained: true          # false keeps them as they start
