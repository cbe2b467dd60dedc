"""What the site's and the coordinator's consoles share: the server, its guard, and the look of the pages."""
