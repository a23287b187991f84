"""The distribution of y for each row, from what a posterior knows about its parameters."""
