"""Names -> attribute, object and pair embeddings."""
