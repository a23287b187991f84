"""What the methods learn: from rows to a distribution of their parameters."""
