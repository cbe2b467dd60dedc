"""The coordinator's side of a study: three Flower strategies."""
