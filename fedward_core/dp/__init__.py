"""Differential privacy: secret randomness, the Gaussian mechanism, its accounting, and a study's schedule."""
