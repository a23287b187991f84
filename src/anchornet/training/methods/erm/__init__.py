"""Empirical risk minimisation: an ensemble that is stopped, weighted and calibrated on held-out rows."""

from anchornet.training.methods.erm.method import ERM

__all__ = ["ERM"]
