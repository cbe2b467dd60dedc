"""What runs on a hospital's machine."""
