"""Tokens and label tables -> losses, embeddings and a fusion rule."""
