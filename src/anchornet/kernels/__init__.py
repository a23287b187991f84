"""The kernels of fully connected networks: their infinite-width limits, and the tangent kernel at finite width."""

from anchornet.kernels.api import both, empirical_ntk, nngp, ntk
from anchornet.kernels.empirical import initial_parameters, tangent_gram
from anchornet.kernels.plain import diagonal, limit

__all__ = ["both", "diagonal", "empirical_ntk", "initial_parameters", "limit", "nngp", "ntk", "tangent_gram"]
