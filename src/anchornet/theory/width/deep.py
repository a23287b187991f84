"""Deep polynomial networks, layer by layer in every L^p at once. docs/theory/width-proofs.md proves it."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.polynomial import polynomial
from scipy.special import gammaln, logsumexp

from anchornet.theory.networks import Polynomial
from anchornet.theory.width.curves import Bound, Unavailable, Value, least
from anchornet.theory.width.layers import Hidden

MAX_DEPTH = 6  # beyond which the moments that it needs overflow
SPLITS = (1.05, 1.1, 1.2, 1.4, 2.0)  # theta of Holder's inequality. Every one is valid, and the best is taken


def normal_norm(p: float) -> float:
    """Of a standard normal, in L^p."""
    return math.sqrt(2) * math.exp((gammaln((p + 1) / 2) - gammaln(0.5)) / p) if p else 1.0


def norms(coefficients: np.ndarray, deviations: np.ndarray, p: float) -> np.ndarray:
    """Bounds on the L^p norms of a polynomial of centred normals with these sds, by Minkowski's inequality."""
    return polynomial.polyval(deviations, [abs(own) * normal_norm(i * p) ** i for i, own in enumerate(coefficients)])


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def chain(phi: Polynomial, layers: Sequence[Hidden], curves: Sequence[Sequence[Bound]], widths: Sequence[int]) -> Value:
    """Each of a layer's `curves` must bound the root of q_k / width + 2 t_k for some k, apart from its floor."""
    if len(layers) > MAX_DEPTH:
        raise Unavailable(f"For a polynomial, the bound covers up to {MAX_DEPTH} hidden layers.")
    own = [least(each, width) for each, width in zip(curves, widths, strict=True)]

    def largest(layer: Hidden, order: int, p: float) -> np.float64:
        """The norm of Taylor's coefficient of this order, at the point where it is largest."""
        taylor = polynomial.polyder(phi.coefficients, order) / math.factorial(order)
        return np.exp(logsumexp(p * np.log(norms(taylor, layer.deviations, p))) / p)

    @cache
    def error(at: int, p: float, split: float, raised: int) -> np.float64:
        """In L^p, of the pre-activations that the hidden layer `at` feeds, `raised` by so many standard errors."""
        layer, total = layers[at], np.float64(p - 1) ** (phi.degree + 0.5) * (own[at].value + raised * own[at].error)
        if at:
            moved = abs(phi.coefficients[-1]) * error(at - 1, phi.degree * p, split, raised) ** phi.degree
            for order in range(1, phi.degree):
                moved += (
                    largest(layer, order, p * split / (split - 1))
                    * error(at - 1, order * p * split, split, raised) ** order
                )
            total += math.sqrt(layer.variance) * moved
        return normal_norm(p) * total

    value, split = min(
        (np.nan_to_num(error(len(layers) - 1, 2.0, own, 0), nan=np.inf, posinf=np.inf), own) for own in SPLITS
    )
    if not np.isfinite(value):
        raise Unavailable("The bound grows with each layer, and overflows at this depth and width.")
    names = " and ".join(dict.fromkeys(found.result for found in own))
    return Value(float(value), float(error(len(layers) - 1, 2.0, split, 1) - value), f"{names}, layer by layer")
