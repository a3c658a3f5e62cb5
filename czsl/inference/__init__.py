"""Using a trained model: labelling images, and retrieving images and labels."""
