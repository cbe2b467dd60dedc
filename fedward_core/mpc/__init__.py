"""Encrypted inference: one hospital's model answers for another's images, and neither sees the other's."""
