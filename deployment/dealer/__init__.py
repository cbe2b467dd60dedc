"""What runs at an organisation that deals for ensembles, and is neither the coordinator nor a hospital."""
