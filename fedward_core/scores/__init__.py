"""How good a classifier is, each figure with a 95% interval: exactly at a site, or from noised counts."""
