"""Using a trained model: prediction (start at predictor.py), retrieval and evaluation."""
