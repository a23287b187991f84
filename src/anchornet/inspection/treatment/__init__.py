"""The effect of a treatment, by cross-fitted and doubly robust scores."""
