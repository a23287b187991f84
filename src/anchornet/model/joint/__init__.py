"""Several responses: a model for each, and a copula that joins them."""
