"""A trained model for use elsewhere: a folder for the Hugging Face Hub, or an ONNX model."""
