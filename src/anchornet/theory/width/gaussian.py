"""Expectations over a standard normal vector, which stands for one neuron's weights and bias."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp

from anchornet.errors import InputError
from anchornet.theory.networks import Activation, Network
from anchornet.theory.width.curves import Unavailable
from anchornet.theory.width.regions import grid
from anchornet.threads import single_thread

KINKED = ("relu", "leaky_relu")
SMOOTH = ("gelu", "tanh", "erf", "sigmoid", "softplus", "silu")
MAX_NODES = 400_000
REACH = 9.0
FAR_REACHES = (11.0, 13.0)  # twelfth moments come from further out. The two differ, so that agreement tests the tails


class Rule(NamedTuple):
    """E f(g) is near the sum of weights * f(nodes)."""

    nodes: np.ndarray
    weights: np.ndarray


def preactivation_factor(net: Network, x: np.ndarray) -> np.ndarray:
    """F, where the first pre-activations at the rows of x are F g, and g is the standardised weights and bias."""
    return np.column_stack([x * math.sqrt(net.weight_var / x.shape[1]), np.full(len(x), math.sqrt(net.bias_var))])


def activate(phi: Activation, z: np.ndarray) -> np.ndarray:
    with single_thread(), torch.no_grad():
        value = phi.function(torch.tensor(z, dtype=torch.float64))
    if not isinstance(value, torch.Tensor) or value.shape != z.shape or not value.isfinite().all():
        raise InputError(f"The activation must give a finite number for each entry up to {np.abs(z).max():.3g}.")
    return value.double().numpy()


def derivatives(phi: Activation, z: np.ndarray, order: int) -> list[np.ndarray]:
    """phi and its first `order` derivatives."""
    with single_thread(), torch.inference_mode(False), torch.enable_grad():
        point = torch.tensor(z, requires_grad=True)
        values = [phi.function(point.clone())]
        for done in range(order):
            if not values[-1].requires_grad:
                raise Unavailable("The sup norm needs an activation that torch can differentiate.")
            values += torch.autograd.grad(values[-1].sum(), point, create_graph=done + 1 < order)
    return [value.detach().double().numpy() for value in values]


def panels(edges: np.ndarray, order: int) -> Rule:
    """Gauss-Legendre quadrature between consecutive edges."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return Rule((edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel())


@cache
def line(step: float) -> Rule:
    """A rule in one dimension. Its panels shrink towards 0, where activations bend or have their kink."""
    half = np.concatenate([step * 3.0 ** np.arange(-12, 0), np.arange(step, 16 + step, step)])
    z, weights = panels(np.concatenate([-half[::-1], [0], half]), 12)
    weights = weights * np.exp(-(z**2) / 2)
    return Rule(z, weights / weights.sum())


def rule_pair(
    name: str | None, factor: np.ndarray, step: float, reaches: tuple[float, float] = (REACH, REACH)
) -> tuple[Rule, Rule]:
    """A coarse and a fine rule for products of two or four of the phi(factor[i] . g).

    `step` is the spacing of the coarse rule for smooth activations, in units of the pre-activation.
    """
    dimension = factor.shape[1]
    if name in KINKED and dimension <= 2:
        return _polar(factor, 5), _polar(factor, 7)
    if name not in SMOOTH or dimension > 3:
        raise Unavailable("No quadrature is accurate for this activation in so many dimensions.")
    step /= max(float(np.linalg.norm(factor, axis=1).max()), 0.8)
    if (2 * reaches[1] / (0.8 * step)) ** dimension > 2 * MAX_NODES:
        raise Unavailable(f"The inputs are so large that quadrature would take over {MAX_NODES:,} nodes.")
    return _lattice(dimension, step, reaches[0]), _lattice(dimension, 0.8 * step, reaches[1])


def twelfth_pair(name: str | None, factor: np.ndarray) -> tuple[Rule, Rule]:
    """The same for products of any even number up to twelve. In three dimensions a finer lattice would be too large."""
    coarse, fine = rule_pair(name, factor, {1: 0.1, 2: 0.2}.get(factor.shape[1], 0.5), FAR_REACHES)
    return (_radial(coarse), _radial(fine)) if name in KINKED else (coarse, fine)


def _lattice(dimension: int, step: float, reach: float) -> Rule:
    """The trapezoid rule, which converges geometrically on analytic functions."""
    count = int(reach / step)
    nodes = grid([step * np.arange(-count, count + 1)] * dimension)
    squares = np.square(nodes).sum(1)
    inside = squares <= reach**2
    return Rule(nodes[inside], np.exp(-squares[inside] / 2) * (step / math.sqrt(2 * math.pi)) ** dimension)


def _polar(factor: np.ndarray, order: int) -> Rule:
    """Panels in angle between the kinks. The one radius 2, with weight 1/2, gives E r^2 = 2 and E r^4 = 8."""
    dimension = factor.shape[1]
    kinks = np.arctan2(factor[:, 1] if dimension == 2 else 0.0, factor[:, 0]) + math.pi / 2
    edges = np.concatenate([kinks % math.pi, kinks % math.pi + math.pi, np.linspace(0, 2 * math.pi, 65)])
    angles, weights = panels(np.unique(edges), order)
    return Rule(2 * np.column_stack([np.cos(angles), np.sin(angles)])[:, :dimension], weights / (4 * math.pi))


def _radial(circle: Rule) -> Rule:
    """`_polar` with four radii, which is exact up to r^14. Half of r^2 is exponential, so the rule is Laguerre's."""
    halves, weights = np.polynomial.laguerre.laggauss(4)
    nodes = np.sqrt(2 * halves)[:, None, None] * circle.nodes / 2
    return Rule(np.vstack(list(nodes)), np.outer(weights, 2 * circle.weights).ravel())


def sample(dimension: int, count: int, rng: np.random.Generator) -> Rule:
    """Importance sampling from three scales, since fourth moments come from rare large neurons."""
    variances = 1 + np.array([0.0, 4.0, 16.0]) / dimension
    nodes = rng.standard_normal((count, dimension)) * np.sqrt(rng.choice(variances, (count, 1)))
    ratios = np.square(nodes).sum(1, keepdims=True) * (1 - 1 / variances) / 2 - dimension * np.log(variances) / 2
    return Rule(nodes, np.exp(-logsumexp(ratios, axis=1)) * len(variances) / count)
