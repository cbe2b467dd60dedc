"""What runs on the coordinator's machine."""
