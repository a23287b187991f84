"""The distribution of y for each row, from what a posterior knows about its parameters."""

from anchornet.predictive.distribution import Predictive
from anchornet.predictive.marginals import Marginals
from anchornet.predictive.quadrature import nodes

__all__ = ["Marginals", "Predictive", "nodes"]
