"""The anchored network, and what the predictors that are made of it share."""
