"""Real consortia, in folders by who runs the code: a site, the coordinator, and the link between them."""
