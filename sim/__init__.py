"""Stands in for the world: partitions, site homes, local services and Flower's launcher."""
