"""What the commands share: starting through Hydra, reading arguments, help, and errors and tables for a terminal."""

# Each is a module of czsl, with a file of the same name in configs/.
COMMANDS = {
    "prepare": "fetch a benchmark or word vectors, or make a dataset of your own images",
    "encode": "fill the token cache for a run, and train nothing",
    "train": "train a model, resume a run, or run a sweep",
    "evaluate": "score a checkpoint, or a file of scores",
    "predict": "label images with a trained model",
    "retrieve": "find images by a text or by another image",
    "report": "compare runs in tables and figures",
    "audit": "rank the labels that are probably wrong",
    "export": "write a trained model for the Hugging Face Hub, or as ONNX",
    "convert": "make a run of a checkpoint that the authors of ADE or CSP saved",
}
