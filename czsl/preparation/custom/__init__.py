"""Making a dataset of a user's own images."""
