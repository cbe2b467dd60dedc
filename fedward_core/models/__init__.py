"""The classifiers that a study can train, and what of each is trained and exchanged."""
