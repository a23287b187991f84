"""Bounds as functions of width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

ROUNDING = 1e-12


class Unavailable(Exception):
    """No result applies. The message says why."""


class Value(NamedTuple):
    value: float
    error: float = 0.0
    result: str = ""


class Bound(Protocol):
    def at(self, width: float) -> Value: ...


@dataclass(frozen=True)
class Curve:
    """W2 <= floor + the least sqrt(slope / width + offset), over the truncations along the last axis.

    A sampled curve has a leading axis of independent replicates.
    """

    result: str
    slopes: Any
    offsets: Any = 0.0
    floor: float = 0.0

    def at(self, width: float) -> Value:
        squares = np.atleast_2d(self.slopes / float(width) + self.offsets)
        best = squares[:, squares.mean(0).argmin()]
        if best.mean() < -ROUNDING * np.abs(squares).max():
            raise Unavailable("A variance came out negative, so the activation's integrals cannot be trusted here.")
        root = math.sqrt(abs(best.mean()))
        error = best.std(ddof=1) / math.sqrt(len(best)) / (2 * root) if len(best) > 1 and root else 0.0
        return Value(root + self.floor, float(error), self.result)


def least(curves: Sequence[Bound], width: float) -> Value:
    return min((curve.at(width) for curve in curves), key=lambda found: found.value)


def chain(layers: Sequence[Sequence[Bound]], gains: Sequence[float], widths: Sequence[float]) -> Value:
    """Each layer adds its least bound to the error that it inherits, which it multiplies by its gain."""
    total, error, names = 0.0, 0.0, {}
    for curves, gain, width in zip(layers, gains, widths, strict=True):
        own = least(curves, width)
        total, error = gain * total + own.value, math.hypot(gain * error, own.error)
        names[own.result] = True
    if not math.isfinite(total):
        raise Unavailable("The bound grows with each layer, and overflows at this depth.")
    result = " and ".join(names)
    return Value(total, error, result if len(layers) == 1 else f"{result}, layer by layer")
