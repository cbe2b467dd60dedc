"""The library: plan, messages, data, models, training, metrics, encryption, privacy and secret sharing."""
