"""Using a trained model: evaluating it, labelling images, and retrieving images and labels."""
