"""The kernels of fully connected networks: their infinite-width limits, and the tangent kernel at finite width."""

from anchornet.theory.kernels.empirical import initial_parameters, tangent_gram
from anchornet.theory.kernels.plain import diagonal, limit

__all__ = ["diagonal", "initial_parameters", "limit", "tangent_gram"]
