"""A model to take away: its weights, the few lines that load them without fedward, and its model card."""
