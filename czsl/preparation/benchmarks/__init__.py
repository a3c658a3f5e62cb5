"""Fetching and arranging the benchmarks and word vectors."""
