"""Datasets: vocabulary, samples, images and batches."""
