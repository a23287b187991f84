"""What columns do to predictions: on average, and in one row."""
