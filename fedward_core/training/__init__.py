"""What a site computes on its own images: features, predictions, gradients and training steps."""
