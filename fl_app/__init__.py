"""The Flower app: ServerApp, ClientApp and the Hydra configuration."""
