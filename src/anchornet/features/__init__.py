"""From a typed table to tensors."""
