"""The default method's predictor."""
