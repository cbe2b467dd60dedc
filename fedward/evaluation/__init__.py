"""`fedward evaluate`: one of a site's models on any labelled data there. It releases nothing and spends no ε."""
