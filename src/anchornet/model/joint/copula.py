"""A Gaussian copula whose correlations a small network gives each row.

A response is seen through its normal score: a point where it has a density, and a range for a count, a label or a
censored value. Taking a range's middle for a point would make every correlation too weak.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

FARTHEST = 1e-15  # a chance. The cdf has no digits beyond
STEEPEST = 4.0  # of an angle, which keeps a correlation within 0.9993
POINTS = 128  # of the integral over several ranges, which is then within about 0.002 nats for a few responses
CELLS = 2**21  # of that integral at a time


class Scores(NamedTuple):
    """The ends of each row's range of normal scores, (rows, responses). They are NaN for a response that is missing."""

    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, ranks: list[tuple[np.ndarray, np.ndarray]]) -> "Scores":
        """From each response's least and greatest PIT."""
        low, high = torch.from_numpy(special.ndtri(np.array(ranks).clip(FARTHEST, 1 - FARTHEST))).permute(1, 2, 0)
        return cls(low, high.maximum(low))

    def rows(self, chosen: Tensor | slice) -> "Scores":
        return Scores(self.low[chosen], self.high[chosen])

    def only(self, kept: Tensor) -> "Scores":
        return Scores(self.low.where(kept, torch.nan), self.high.where(kept, torch.nan))

    @property
    def ranged(self) -> Tensor:
        return self.high > self.low + 1e-9


@dataclass(frozen=True, eq=False)
class Variation:
    """Networks with one hidden layer and a linear path, whose mean moves the angles. The first axis is the members'."""

    hidden: Tensor  # (members, 1 + inputs, width)
    output: Tensor  # (members, 1 + inputs + width, angles)

    def each(self, inputs: Tensor) -> Tensor:
        """(members, rows, angles)"""
        inputs = torch.nn.functional.pad(inputs, (1, 0), value=1.0).expand(len(self.hidden), -1, -1)
        return torch.cat([inputs, torch.tanh(inputs @ self.hidden)], -1) @ self.output


@dataclass(frozen=True, eq=False)
class Copula:
    angles: Tensor  # see `correlations`
    variation: Variation | None
    # The share of rows whose responses are independent. Without it one stray row could cost hundreds of nats.
    stray: float
    orders: list[list[int]]  # for each response that is one of several labels, the order that its classes take

    def __post_init__(self) -> None:
        count = len(self.orders)
        are_orders = all(sorted(own) == list(range(len(own))) for own in self.orders)
        if self.angles.shape != (count * (count - 1) // 2,) or not 0 < self.stray < 1 or not are_orders:
            raise ValueError("its copula makes no sense")

    def at(self, inputs: Tensor) -> Tensor:
        """Each row's angles."""
        if self.variation is None:
            return self.angles.expand(len(inputs), -1)
        return self.angles + torch.cat([self.variation.each(own).mean(0) for own in inputs.split(4_096)])


def correlations(angles: Tensor) -> Tensor:
    """Each row of the Cholesky factor is (sinh of its angles, 1), scaled to length 1. With two responses it is tanh."""
    size = (1 + math.isqrt(1 + 8 * angles.shape[-1])) // 2
    factor = torch.eye(size, dtype=angles.dtype).repeat(*angles.shape[:-1], 1, 1)
    factor[..., *torch.tril_indices(size, size, -1)] = angles.clamp(-STEEPEST, STEEPEST).sinh()
    factor = factor / factor.norm(dim=-1, keepdim=True)
    return factor @ factor.mT


def log_density(angles: Tensor, scores: Scores, stray: float, points: int = POINTS) -> Tensor:
    """Each row's joint log likelihood, less the sum of its margins'."""
    parts = [
        _swept(correlations(angles[rows]), scores.rows(rows), points, None)[0].logsumexp(1)
        for rows in _chunks(scores, points)
    ]
    return torch.logaddexp(torch.cat(parts) + math.log1p(-stray), angles.new_tensor(math.log(stray)))


def conditional(angles: Tensor, scores: Scores, stray: float, last: int) -> Tensor:
    """One response's normal score given the others, as a mixture of normals: its shares, means and sds."""
    scores, parts = scores.only(torch.arange(scores.low.shape[1]) != last), []
    points = POINTS if scores.ranged.any() else 1
    for rows in _chunks(scores, points):
        weights, means, sds = _swept(correlations(angles[rows]), scores.rows(rows), points, last)
        parts.append(torch.stack([weights + math.log1p(-stray), means, sds[:, None].expand_as(means)]))
    apart = angles.new_tensor([math.log(stray), 0.0, 1.0])[:, None, None].expand(3, len(angles), 1)
    weights, means, sds = torch.cat([torch.cat(parts, 1), apart], 2)
    return torch.stack([weights.softmax(1), means, sds])


def _chunks(scores: Scores, points: int) -> list[slice]:
    rows, size = scores.low.shape
    step = max(1, CELLS // (size * max(size, points)))
    return [slice(first, first + step) for first in range(0, max(rows, 1), step)]


def _swept(matrix: Tensor, scores: Scores, points: int, last: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Geweke, Hajivassiliou and Keane's integral: each response in turn is conditioned on points of those before it.

    It gives the points' log weights, (rows, points), and the last response's mean at each, with its sd. Responses with
    a density go first, so that with one range it is exact. A missing one counts as independent of the rest.
    """
    (count, size), missing, ranged = scores.low.shape, scores.low.isnan(), scores.ranged
    is_last, identity = torch.arange(size) == (-1 if last is None else last), torch.eye(size, dtype=matrix.dtype)
    apart = missing & ~is_last
    matrix = torch.where(apart[:, None] | apart[..., None], identity, matrix)
    order, each = (ranged + 2 * is_last).argsort(dim=1, stable=True), torch.arange(count)[:, None]
    factor = torch.linalg.cholesky(matrix[each[..., None], order[..., None], order[:, None]] + 1e-10 * identity)
    low, high, ranged = (own[each, order][..., None] for own in (*(end.nan_to_num(0.0) for end in scores), ranged))
    levels = _levels(points if last is not None or (ranged.sum(1) > 1).any() else 1, size)
    places, total = ranged.cumsum(1)[..., 0] - 1, low.new_full((count, levels.shape[1]), -math.log(levels.shape[1]))
    means = low.new_zeros(count, size, levels.shape[1])  # of the responses that are still to come
    for at in range(size - (last is not None)):
        sd, is_range = factor[:, at, at, None], ranged[:, at]
        noise = (low[:, at] - means[:, 0]) / sd
        gain = (low[:, at].square() - noise.square()) / 2 - sd.log()
        if is_range.any():
            top = high[:, at].where(is_range, low[:, at] + 1)
            mass, inside = _truncated(noise, (top - means[:, 0]) / sd, levels[places[:, at]])
            gain = torch.where(is_range, mass - _truncated(low[:, at], top, levels[:1, :1])[0], gain)
            noise = torch.where(is_range, inside, noise)
        total, means = total + gain, means[:, 1:] + factor[:, at + 1 :, at, None] * noise[:, None]
    return total, means.sum(1), factor[:, -1, -1]


def _truncated(low: Tensor, high: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """The standard normal's log mass in a range, and its quantile there. Both are worked in the lower tail."""
    flipped = low + high > 0
    low, high, level = (
        torch.where(flipped, -high, low),
        torch.where(flipped, -low, high),
        level.where(~flipped, 1 - level),
    )
    top = torch.special.log_ndtr(high)
    share = -(torch.special.log_ndtr(low) - top).clamp_max(-1e-15).expm1()
    inside = torch.special.ndtri((top.exp() * (1 - (1 - level) * share)).clamp(1e-300, 1 - 1e-16)).clamp(low, high)
    return top + share.log(), torch.where(flipped, -inside, inside)


@lru_cache(64)
def _levels(points: int, size: int) -> Tensor:
    """(size, points): Sobol's, each in the middle of its cell."""
    return torch.quasirandom.SobolEngine(size).draw(points, dtype=torch.float64).T + 0.5 / points
