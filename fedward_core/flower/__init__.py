"""Starting Flower, and every use of its internals. `tests/flower/test_adapters.py` holds them to the real thing."""
