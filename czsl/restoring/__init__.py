"""From a checkpoint back to a model, on its own vocabulary or on another."""
