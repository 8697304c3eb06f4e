"""The rules for a GPU: spaces, the default schedule and the model's features."""
