"""Detection on new images and videos with a trained model."""
