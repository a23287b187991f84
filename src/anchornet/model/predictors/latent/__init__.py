"""Gaussian posteriors over the weights of fixed features."""
