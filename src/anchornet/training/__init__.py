"""What learns a model from a table."""
