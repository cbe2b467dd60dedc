"""Hospitals train and use medical image classifiers together, privately and provably."""
