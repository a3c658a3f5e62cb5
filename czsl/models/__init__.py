"""The models: each turns image tokens and label embeddings into losses and pair scores. Start at base.py."""
