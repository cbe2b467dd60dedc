"""The site's side of a study: handlers, ledger hooks, home, policy and budget."""
