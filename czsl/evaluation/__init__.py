"""The evaluation protocol: from scores, or from a model, to metrics."""
