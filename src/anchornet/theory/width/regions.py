"""The sets of inputs on which a sup-norm bound holds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from anchornet.errors import InputError, check_number

PROBES = 256
GRID_SIDES = {1: 65, 2: 15, 3: 7}


def _vector(name: str, values: Any) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or a list of numbers.") from None
    if array.ndim != 1 or not len(array) or not (np.abs(array) < 1e100).all():
        raise InputError(f"{name} must hold one finite number for each input, below 1e100 in size.")
    return array


def grid(axes: Any) -> np.ndarray:
    """Every combination of one value from each axis, a row each."""
    rows = np.empty((1, 0))
    for axis in axes:
        rows = np.column_stack([np.repeat(rows, len(axis), 0), np.tile(axis, len(rows))])
    return rows


@dataclass(frozen=True, init=False)
class Box:
    """The inputs with lower <= x <= upper, for `certify_width`.

    Args:
        lower, upper: one number for each input. A single number on one side serves every input.

    Example:
        >>> square = an.Box([-1, -1], 1)
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def __init__(self, lower: Any, upper: Any) -> None:
        low, high = _vector("lower", lower), _vector("upper", upper)
        if len(low) != len(high) and min(len(low), len(high)) > 1:
            raise InputError(f"lower has {len(low)} numbers, but upper has {len(high)}.")
        low, high = np.broadcast_arrays(low, high)
        if (flat := np.flatnonzero(low >= high)).size:
            j = flat[0]
            raise InputError(f"lower must be below upper, but input {j + 1} runs from {low[j]:g} to {high[j]:g}.")
        object.__setattr__(self, "lower", tuple(low.tolist()))
        object.__setattr__(self, "upper", tuple(high.tolist()))

    @property
    def inputs(self) -> int:
        return len(self.lower)

    @property
    def sides(self) -> np.ndarray:
        return np.subtract(self.upper, self.lower)

    @property
    def center(self) -> np.ndarray:
        return np.add(self.upper, self.lower) / 2

    @property
    def hull(self) -> "Box":
        return self

    def squared_norms(self) -> tuple[float, float]:
        """The least and the greatest |x|^2."""
        nearest, farthest = np.clip(0.0, self.lower, self.upper), np.abs([self.lower, self.upper]).max(0)
        return float(nearest @ nearest), float(farthest @ farthest)

    def midpoints(self, order: int) -> np.ndarray:
        """The centres of order^inputs equal cells."""
        return self.lower + self.sides * grid([(np.arange(order) + 0.5) / order] * self.inputs)

    def probes(self, rng: np.random.Generator) -> np.ndarray:
        """Points that stand in for the set in a simulation: a grid, or corners where a grid would be too large."""
        d = self.inputs
        if d in GRID_SIDES:
            unit = grid([np.linspace(0, 1, GRID_SIDES[d])] * d)
        else:
            corners = grid([[0, 1]] * d) if d <= math.log2(PROBES) else rng.integers(2, size=(PROBES, d))
            unit = np.vstack([corners, self.center > 0, rng.random((PROBES // 4, d))])
        return self.lower + self.sides * unit


@dataclass(frozen=True, init=False)
class Ball:
    """The inputs near a point, for `certify_width`. A bound on the ball also holds on its sphere.

    Args:
        center: one number for each input.
        radius: the Euclidean distance from there.

    Example:
        >>> disc = an.Ball([0, 0], 1)
    """

    center: tuple[float, ...]
    radius: float

    def __init__(self, center: Any, radius: float) -> None:
        check_number("radius", radius, high=1e100)
        object.__setattr__(self, "center", tuple(_vector("center", center).tolist()))
        object.__setattr__(self, "radius", float(radius))

    @property
    def inputs(self) -> int:
        return len(self.center)

    @property
    def hull(self) -> Box:
        return Box(np.subtract(self.center, self.radius), np.add(self.center, self.radius))

    def squared_norms(self) -> tuple[float, float]:
        distance = math.hypot(*self.center)
        return max(distance - self.radius, 0.0) ** 2, (distance + self.radius) ** 2

    def probes(self, rng: np.random.Generator) -> np.ndarray:
        if self.inputs == 1:
            return self.hull.probes(rng)
        steps = rng.standard_normal((PROBES, self.inputs))
        if any(self.center):
            steps[0] = np.divide(self.center, np.abs(self.center).max())
        steps *= self.radius / np.linalg.norm(steps, axis=1, keepdims=True)
        return self.center + np.vstack([steps, steps[: PROBES // 4] * rng.random((PROBES // 4, 1))])
