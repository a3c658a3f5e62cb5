"""Getting datasets and word vectors onto the disk."""
