"""Small fits that a site makes on its own cases, with no clipping or noise. Their results never leave it."""
