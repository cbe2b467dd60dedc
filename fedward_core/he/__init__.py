"""Packed BFV: sites encrypt integer vectors, and a coordinator without the key adds them exactly."""
