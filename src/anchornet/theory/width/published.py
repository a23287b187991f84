"""The bounds of Wiederhold, Ayday and Ghoshdastidar (2026), arXiv:2610.18166, for one hidden layer.

Each function records its intermediate constants as it goes, so that those before a failure are kept.
"""

import math
from typing import Any

import numpy as np

from anchornet.theory.width import hermite
from anchornet.theory.width.christoffel import midpoint_recurrence
from anchornet.theory.width.curves import Unavailable
from anchornet.theory.width.eigenvalue import least_eigenvalue
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.layers import Hidden
from anchornet.theory.width.regions import Box

MAX_MONOMIALS = 1_000

Constants = dict[str, Any]


def growth_constants(growth: tuple[float, int], kappa_max: float) -> Constants:
    def moment(power: int) -> float:
        terms = (math.comb(power, j) * (2 * kappa_max) ** (j / 2) * math.gamma((j + 1) / 2) for j in range(power + 1))
        return sum(terms) / math.sqrt(math.pi)

    size, power = growth
    return {"A": size, "p": power, "kappa_max": kappa_max, "M_2p": moment(2 * power), "M_4p": moment(4 * power)}


def _envelope(variance: float, constants: Constants) -> float:
    """A bound on N / n."""
    return variance * constants["A"] ** 2 * math.sqrt(constants["M_4p"])


def on_points(layer: Hidden, points: np.ndarray, constants: Constants) -> float:
    """C, with Euclidean W2 <= C / sqrt(width)."""
    n, (square, error) = len(points), layer.fluctuation
    constants["N_bound"] = n * _envelope(layer.variance, constants)
    if not layer.kernel.any():
        constants.update(N=0.0, rank=0, C=0.0)
        return 0.0
    if error > 1e-3 * square:
        raise Unavailable("N, the spread of the finite network's kernel, cannot be computed to three digits here.")
    constants["N"] = math.sqrt(square)
    rank, least = least_eigenvalue(layer, points)
    constants.update(rank=rank, lambda_plus=least, nu=least / n, C=constants["N"] / math.sqrt(least))
    constants["D"] = _envelope(layer.variance, constants) / math.sqrt(least / n)
    return constants["C"]


def on_box(neuron: Harmonics, box: Box, constants: Constants) -> float:
    """C*, with sup-norm W2 <= C* / sqrt(width)."""
    d, r = box.inputs, neuron.phi.degree
    if not neuron.rank:
        return 0.0
    constants["lambda_plus_M"] = neuron.least_eigenvalue()
    if d > hermite.MAX_VARIABLES or math.comb(r + d, d) > MAX_MONOMIALS:
        raise Unavailable(f"It is computed for up to {hermite.MAX_VARIABLES} inputs and {MAX_MONOMIALS:,} monomials.")
    constants["lambda_min_H"] = _least_moment(box, r)
    nu = constants["lambda_min_H"] * constants["lambda_plus_M"] / 2
    if nu > 1e-300:
        constants.update(nu=nu, D=_envelope(neuron.net.output_weight_var, constants) / math.sqrt(nu))
        if (value := (r + 1.0) ** d * math.sqrt(2) * constants["D"]) < 1e150:
            constants["C_star"] = value
            return value
    raise Unavailable("Its constant is too large for floating point.")


def first_order(box: Box, r: int, least: float) -> int:
    """k_1: the order from which midpoint grids keep half of lambda_min(H). Markov's inequality ends the scan."""
    last = math.ceil(math.sqrt(r * (r + 1) ** 2 * (r + 2) / 2 / (1 - 2 ** (-1 / box.inputs))))
    return next((k for k in range(last, r, -1) if _least_moment(box, r, k) < least / 2), r) + 1


def _least_moment(box: Box, r: int, order: float = math.inf) -> float:
    """The least eigenvalue of the mean of Psi Psi^T over a midpoint grid, or over the box. 0 where it underflows.

    That matrix is ill conditioned off centre. Its inverse is T^T T for the coefficients T of the orthonormal
    polynomials, and a largest eigenvalue is always accurate.
    """
    steps, tables = np.sqrt(np.append(0.0, midpoint_recurrence(r, order))), []
    powers = hermite.exponents(box.inputs, r)
    with np.errstate(all="ignore"):
        for center, side in zip(box.center, box.sides, strict=True):
            rows = [np.zeros(r + 1), np.eye(r + 1)[0]]
            for n in range(r):
                moved = (np.roll(rows[-1], 1) - center * rows[-1]) * 2 / side
                rows.append((moved - steps[n] * rows[-2]) / steps[n + 1])
            tables.append(np.array(rows[1:]))
        table = hermite.tensor(tables, powers, powers) / hermite.multinomial_roots(powers)
    return 1 / float(np.linalg.eigvalsh(table.T @ table)[-1]) if (np.abs(table) < 1e140).all() else 0.0


def interpolation_constants(box: Box, g: Any) -> tuple[Any, Any, float]:
    """theta, C_1 and C_2 in sup |h| <= C_1 |h|_L2^theta [h]_g^(1 - theta) + C_2 rms(h)."""
    d = box.inputs
    return 2 * g / (2 * g + d), 2 * d ** (g * d / (4 * g + 2 * d)), 2 * np.sqrt(np.prod(box.sides / box.sides.min()))


def interpolated(
    box: Box, variance: float, slope: float, alpha: float, width: float, constants: Constants
) -> Constants:
    """The sup-norm bound for a Lipschitz activation, at the best Holder exponent g and grid order k.

    It assumes lambda+(K[X_k]) >= nu n^(1 - alpha). `slope` is tau_a sigma_w Lip(phi).
    """
    d, diameter = box.inputs, float(np.linalg.norm(box.sides))
    scale = _envelope(variance, constants) / math.sqrt(constants["nu"])
    g = np.arange(50 if d == 1 else 5, 100) / 100
    q = d / (1 - g)
    with np.errstate(all="ignore"):
        seminorm = 2 / g * diameter ** (1 - g) * slope * np.sqrt((q - 1) * (d + q - 2))
        ideal = 8 * g * seminorm**2 * (diameter / 2) ** (2 * g) * width / (d * alpha * scale**2)
        k = np.maximum(np.floor(ideal ** (1 / (2 * g + d * alpha))) + np.array([[0], [1]]), 1)
        delta = np.sqrt(2 * scale**2 * k ** (d * alpha) / width + 8 * seminorm**2 * (diameter / (2 * k)) ** (2 * g))
        theta, first, second = interpolation_constants(box, g)
        bounds = first * (box.sides.prod() * delta**2) ** (theta / 2) * (2 * seminorm) ** (1 - theta) + second * delta
    if not np.isfinite(bounds).all():
        raise Unavailable("Its constants are out of the range of floating point.")
    i, j = np.unravel_index(bounds.argmin(), bounds.shape)
    found = {"g": g[j], "L": seminorm[j], "delta": delta[i, j], "C_1": first[j], "C_2": second, "W2": bounds[i, j]}
    return {"D": scale, "k": int(k[i, j]), **{name: float(value) for name, value in found.items()}}
