"""A warp: the rising function that takes a normal score to a value of y. It is exact in both directions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.families.numerics import normal_cdf, normal_density

FAR = 1e9  # a score that stands for infinity, whose powers and gradients stay finite
CELLS = 2**16  # rows x pieces, at a time
TAIL = 1.5  # a tail is at least as steep as so many outer scores, since the last two knots may be close by chance
NARROW = 0.003  # an sd of the score below which the difference of two moments would be mostly rounding


class Pieces(NamedTuple):
    """On each piece, y = value + t (slope + t bend), where t is the score less `anchor`. The outer two are tails."""

    anchor: Tensor
    value: Tensor
    slope: Tensor
    bend: Tensor
    low: Tensor  # the scores at which each piece starts and ends
    high: Tensor

    def at(self, index: Tensor) -> "Pieces":
        return Pieces(*(part.to(index.device)[index] for part in self))


class Preimage(NamedTuple):
    """The scores that give a value: one where the warp rises through it, an interval for a heap, or else none."""

    low: Tensor
    high: Tensor  # the cdf of y is that of this score, whatever the value
    slope: Tensor  # of the warp there; 0 for a heap, and for a value that the warp never gives

    @property
    def heaped(self) -> Tensor:
        return self.low < self.high

    @property
    def ruled_out(self) -> Tensor:
        return (self.slope == 0) & ~self.heaped


@dataclass(frozen=True)
class Warp:
    """A quadratic spline through the knots (scores, values), with a continuous slope and straight tails.

    Two knots with one value make a heap, which is a flat piece; two with one score make a jump between heaps. Beyond
    a `closed` end the warp stays flat, so the end's value is a bound.
    """

    scores: list[float]
    values: list[float]
    closed: list[bool]  # below, above
    heaps: list[float]

    @cached_property
    def pieces(self) -> Pieces:
        scores, values = np.array(self.scores), np.array(self.values)
        widths, rises = np.diff(scores), np.diff(values)
        secants = np.divide(rises, widths, out=np.zeros_like(rises), where=widths > 0)
        first, last = _end_slopes(secants)
        # A second piece from the middle of each interval lets the spline meet both knots with both slopes.
        halves, middle = widths / 2, 2 * secants - (first + last) / 2
        kept = np.repeat(widths > 0, 2)

        def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.column_stack([left, right]).ravel()[kept]

        usual = (values[-1] - values[0]) / ((scores[-1] - scores[0]) or 1.0)  # for an open tail next to a heap
        span = min(TAIL, scores[-1] - scores[0]) or 1.0
        outer = np.abs(values[[0, -1]] - np.interp([scores[0] + span, scores[-1] - span], scores, values)) / span
        tails = np.maximum([first[0], last[-1]], outer)
        below, above = np.where(self.closed, 0.0, np.where(tails > 0, tails, usual))
        anchors = np.r_[inner(scores[:-1], scores[:-1] + halves), scores[-1]]
        bends = inner(middle - first, last - middle) / inner(widths, widths)
        parts = Pieces(
            anchor=np.r_[scores[0], anchors],
            value=np.r_[values[0], inner(values[:-1], values[:-1] + halves * (first + middle) / 2), values[-1]],
            slope=np.r_[below, inner(first, middle), above],
            bend=np.r_[0.0, bends, 0.0],
            low=np.r_[-FAR, anchors],
            high=np.r_[anchors, FAR],
        )
        return Pieces(*map(torch.from_numpy, parts))

    @cached_property
    def heap_scores(self) -> tuple[Tensor, Tensor]:
        """Where each heap starts and ends."""
        pieces = self.pieces
        flat = (pieces.value == torch.tensor(self.heaps, dtype=torch.float64)[:, None]) & (pieces.slope == 0)
        return torch.where(flat, pieces.low, FAR).amin(1), torch.where(flat, pieces.high, -FAR).amax(1)

    @cached_property
    def _heap_starts(self) -> Tensor:
        """For each piece that starts at a heap's value, the score at which that heap starts; FAR for the others."""
        starts, heaps = torch.full_like(self.pieces.low, FAR), self.heap_scores[0]
        for value, start in zip(self.heaps, heaps, strict=True):
            starts[self.pieces.value == value] = start
        return starts

    def forward(self, score: Tensor) -> Tensor:
        own = self.pieces.at(torch.bucketize(score.contiguous(), self.pieces.high[:-1].to(score.device)))
        t = score - own.anchor
        return own.value + t * (own.slope + t * own.bend)

    def inverse(self, y: Tensor) -> Preimage:
        index = torch.bucketize(y.contiguous(), self.pieces.value[1:].to(y.device), right=True)
        own = self.pieces.at(index)
        rise, flat = y - own.value, own.slope == 0
        straight = rise / torch.where(flat, 1.0, own.slope)
        growth = (1 + 4 * straight * own.bend / torch.where(flat, 1.0, own.slope)).clamp_min(0).sqrt()
        smooth = (own.anchor + 2 * straight / (1 + growth)).clamp(-FAR, FAR)  # the root that does not cancel
        high = torch.where(flat, torch.where(rise < 0, own.low, own.high), smooth)
        start = torch.where(rise == 0, self._heap_starts.to(y.device)[index], FAR)
        return Preimage(torch.minimum(start, high), high, torch.where(start < high, 0.0, own.slope * growth))

    def mean(self, centre: Tensor, sd: Tensor) -> Tensor:
        """Of y, where the score is Normal(centre, sd)."""
        return self._middle + self._expected(self._polynomials, centre, sd)

    def variance(self, centre: Tensor, sd: Tensor) -> Tensor:
        squares = torch.from_numpy(np.array([np.convolve(own, own) for own in self._polynomials.numpy()]))
        exact = self._expected(squares, centre, sd) - self._expected(self._polynomials, centre, sd).square()
        straight = ((self.forward(centre + sd) - self.forward(centre - sd)) / 2).square()
        return torch.where(sd < NARROW, straight, exact.clamp_min(0))

    @cached_property
    def _middle(self) -> float:
        return float(self.forward(torch.zeros((), dtype=torch.float64)))

    @cached_property
    def _polynomials(self) -> Tensor:
        """(pieces, 3): y less its middle value, in powers of the score."""
        anchor, value, slope, bend, _, _ = self.pieces
        constant = value - self._middle - anchor * (slope - anchor * bend)
        return torch.stack([constant, slope - 2 * anchor * bend, bend], 1)

    def _expected(self, polynomials: Tensor, centre: Tensor, sd: Tensor) -> Tensor:
        """The mean of a function that is a polynomial on each piece, by the recurrence of truncated normal moments."""
        polynomials, edges = polynomials.to(centre.device), self.pieces.high[:-1].to(centre.device)
        steps, results = polynomials.diff(dim=0), []
        points = torch.stack(torch.broadcast_tensors(centre, sd), -1)
        for chunk in points.reshape(-1, 2).split(CELLS // len(edges)):
            mean, scale = chunk[:, :1], chunk[:, 1:]
            z = (edges - mean) / scale
            below, density = normal_cdf(z), scale * normal_density(z)
            masses = below.diff(prepend=torch.zeros_like(mean), append=torch.ones_like(mean))
            # Entry j, column k: the sum over the pieces of coefficient k times the piece's share of the jth moment.
            moments = [masses @ polynomials]
            for power in range(1, polynomials.shape[1]):
                earlier = (power - 1) * scale.square() * moments[max(power - 2, 0)]
                moments.append(mean * moments[-1] + earlier + density @ (edges[:, None] ** (power - 1) * steps))
            results.append(torch.stack([own[:, power] for power, own in enumerate(moments)]).sum(0))
        return torch.cat(results).view(points.shape[:-1])

    def is_sound(self) -> bool:
        """Whether knots from a model file make a warp."""
        scores, values, lists = self.scores, self.values, (self.scores, self.values, self.closed, self.heaps)
        if not all(isinstance(own, list) for own in lists) or [type(end) for end in self.closed] != [bool, bool]:
            return False
        if not all(isinstance(number, float) and math.isfinite(number) for number in (*scores, *values, *self.heaps)):
            return False
        rising = all(own == sorted(own) for own in (scores, values)) and 2 <= len(scores) == len(values) <= 1_000
        return rising and values[0] < values[-1] and len(self.heaps) <= len(values) and set(self.heaps) <= set(values)


def _end_slopes(secants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At the start and at the end of each interval: the harmonic mean of its secant and its neighbour's.

    That is under twice either secant, which keeps the spline rising. Next to a heap or an end it is the secant itself.
    """

    def meeting(neighbours: np.ndarray) -> np.ndarray:
        both = (secants > 0) & (neighbours > 0)
        return secants * np.divide(2 * neighbours, secants + neighbours, out=np.ones_like(secants), where=both)

    return meeting(np.r_[0.0, secants[:-1]]), meeting(np.r_[secants[1:], 0.0])


IDENTITY = Warp(scores=[0.0, 1.0], values=[0.0, 1.0], closed=[False, False], heaps=[])
