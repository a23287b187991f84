"""What predicts. It imports nothing that trains."""
