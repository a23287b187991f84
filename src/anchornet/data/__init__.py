"""From a table to batches of tensors, and the support of the training data."""
