"""fedward beside its peers. Each module prints JSON with a "ratio" as its last line."""
