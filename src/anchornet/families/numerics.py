"""Arithmetic that several families share: SciPy on tensors, numerical gradients and weighted statistics."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Differences of lgamma lose about shape * 1e-15. At exp(16) a family is at its limit and they are still good to 1e-7.
LOG_SHAPE_LIMIT = 16.0


def on_host(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    """A NumPy or SciPy function of tensors, without a gradient. A traced tensor may stand in for it."""
    if torch.overrides.has_torch_function(arguments):
        return torch.overrides.handle_torch_function(on_host, arguments, function, *arguments)
    result = function(*(argument.detach().cpu().numpy() for argument in arguments))
    return torch.as_tensor(np.asarray(result, dtype=np.float64), device=arguments[0].device)


def differenced(function: Callable[[Tensor], Tensor], point: Tensor, step: Tensor | float = 1e-5) -> Tensor:
    """function(point), which maps (..., p) to (...), with a gradient by central differences."""
    fixed = point.detach()
    value = function(fixed)
    if not (point.requires_grad and torch.is_grad_enabled()):
        return value
    axes = torch.eye(point.shape[-1], dtype=point.dtype, device=point.device)
    slopes = torch.stack([function(fixed + step * axis) - function(fixed - step * axis) for axis in axes], -1)
    # A tail with no mass has no slope. Callers compute tails for rows that are not censored too, and drop them.
    slopes = torch.where(slopes.isfinite(), slopes / (2 * step), 0.0)
    return value + (slopes * (point - fixed)).sum(-1)


def normal_density(z: Tensor) -> Tensor:
    return (-LOG_ROOT_TWO_PI - 0.5 * z.square()).exp()


def normal_cdf(z: Tensor) -> Tensor:
    """torch's ndtr rounds the lower tail to zero beyond eight standard deviations."""
    return 0.5 * torch.erfc(z * -math.sqrt(0.5))


def log_normal_cdf(z: Tensor) -> Tensor:
    """The gradient of torch's log_ndtr cancels far in the lower tail, so the leading terms take over there."""
    far = z.clamp(max=-1e3)
    limit = -0.5 * far.square() - (-far).log() - LOG_ROOT_TWO_PI
    return torch.where(z < -1e3, limit, torch.special.log_ndtr(z.clamp(min=-1e3)))


def log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """Of a standard normal between two points, mirrored into the lower tail, where its cdf keeps its precision."""
    mirrored = low + high > 0
    near, far = log_normal_cdf(torch.where(mirrored, -low, high)), log_normal_cdf(torch.where(mirrored, -high, low))
    return near + (-(far - near).clamp_max(-1e-300).expm1()).log()


def trigamma(x: Tensor) -> Tensor:
    return torch.special.zeta(2.0, x)  # torch's polygamma(1, x) is good to only 1e-9.


def diagonal(*entries: Tensor) -> Tensor:
    return torch.diag_embed(torch.stack(torch.broadcast_tensors(*entries), -1))


def in_front(values: Any, like: Tensor) -> Tensor:
    """A vector, shaped to broadcast along a new first dimension of `like`."""
    return torch.as_tensor(values, dtype=like.dtype, device=like.device).reshape(-1, *[1] * like.dim())


@cache
def hermite(points: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights of Gauss's rule for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted mean and a standard deviation that is never zero."""
    mean = float(np.average(values, weights=weights))
    largest = float(np.abs(values - mean).max()) or 1.0
    deviation = largest * math.sqrt(np.average(((values - mean) / largest) ** 2, weights=weights))
    return mean, deviation or abs(mean) or 1.0


def quantiles(values: np.ndarray, weights: np.ndarray, levels: Any) -> np.ndarray:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def robust_moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The median and a standard deviation from the quartiles, or the plain one where they coincide."""
    low, median, high = quantiles(values, weights, [0.25, 0.5, 0.75])
    return float(median), float(high - low) / 1.349 or moments(values, weights)[1]


def log_rate(y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
    """The log of the response's total over the total of exp(offset)."""
    top = float(offset.max())
    total = np.average(y, weights=weights) or 0.5 / len(y)
    return math.log(total / np.average(np.exp(offset - top), weights=weights)) - top


def log_odds(successes: float, failures: float, rows: int) -> float:
    """The log of the ratio of two means, with half a row in place of a zero."""
    return math.log((successes if successes > 0 else 0.5 / rows) / (failures if failures > 0 else 0.5 / rows))
