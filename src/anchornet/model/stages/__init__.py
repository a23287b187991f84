"""The corrections that follow a predictor."""
