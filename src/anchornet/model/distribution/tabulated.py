"""A mixture's CRPS from a table of its density, which costs far less than its cdf does. `Mixture` defines it.

The support is mapped onto the line, and the line's tails are pulled in by an asinh. There a density is so smooth that a
few dozen even steps give its integral by Fourier series. A row whose table fails its own checks is left as NaN.
"""

import math
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
import torch

from anchornet.families.base import Family
from anchornet.families.inversion import Bounds, from_line

SIZES = (36, 90, 240)  # of the tables that are tried in turn
CELLS = 384  # over which the squared cdf is summed, to about 1e-4
BEND = 2.0  # sds from the centre, at which the asinh sets in
PROBES = np.linspace(-12, 12, 25)  # where the ends are looked for, which reaches 400 sds
PROBED_NODES = 4
FAINT = 1e-6  # of the mass: what may lie beyond the ends
MISSED = 2e-4  # and the most that a table's sum may miss
ROUGH = 2e-3  # the most that it may hold in its highest frequencies, which then move the CRPS by under 0.1%
WIDEST = 3.0  # sd of log y, beyond which the CRPS comes from a tail too faint for a table


class Densities(Protocol):
    """What this needs of a `Mixture`."""

    @property
    def family(self) -> Family: ...

    @property
    def latent(self) -> "Densities": ...

    def rows(self, chosen: np.ndarray) -> "Densities": ...

    def thinned(self, nodes: int) -> "Densities": ...

    def mean(self) -> np.ndarray: ...

    def std(self) -> np.ndarray: ...

    def density(self, y: np.ndarray) -> np.ndarray: ...

    def densities(self, y: np.ndarray) -> np.ndarray: ...


class _Line(NamedTuple):
    """Each is (rows, 1)."""

    centre: np.ndarray
    sd: np.ndarray

    def at(self, v: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """y, and its slope in v."""
        t = self.centre + self.sd * BEND * np.sinh(v / BEND)
        y, stretch = from_line(t if math.isinf(bounds[0]) else t.clip(-600, 600), bounds)
        return y, stretch * self.sd * np.cosh(v / BEND)

    def of(self, rows: np.ndarray) -> "_Line":
        return _Line(self.centre[rows], self.sd[rows])


@np.errstate(all="ignore")
def crps(mixture: Densities, y: np.ndarray) -> np.ndarray:
    family, latent = mixture.family, mixture.latent
    heaps = {value: latent.density(np.full(len(y), value))[:, None] for value in latent.family.heaps}
    inside = np.ones((len(y), 1)) - sum(heaps.values())
    mean, sd, bounds = latent.mean()[:, None], latent.std()[:, None], latent.family.bounds
    line = _line(mean, sd**2, bounds, heaps, inside)
    low, high = _ends(latent, line, inside, mean + sd / math.sqrt(FAINT))
    found, rows = np.full(len(y), np.nan), np.arange(len(y))
    for size in SIZES:
        width = (high - low)[rows]
        table = width / size * _densities(latent.rows(rows), line.of(rows), low[rows] + width * _places(size))
        sound = _is_sound(table / inside[rows]) & ((line.sd[rows, 0] < WIDEST) | (bounds != (0, math.inf)))
        done, table, rows = rows[sound], table[sound], rows[~sound]
        within = table @ _integrals(size) / table.sum(1, keepdims=True)
        within = np.where(within < MISSED / 10, 0.0, np.where(within > 1 - MISSED / 10, 1.0, within))
        edges = line.of(done).at(low[done] + (high - low)[done] * np.linspace(0, 1, CELLS + 1), bounds)[0]
        edges[:, 0], edges[:, -1] = (
            end if math.isfinite(end) else edges[:, at] for at, end in zip((0, -1), bounds, strict=True)
        )
        cdf = inside[done] * within + (heaps[0.0][done] if 0.0 in heaps else 0.0)
        found[done] = _integrated(cdf, family.from_latent(torch.from_numpy(edges)).numpy(), y[done])
        if not len(rows):
            break
        low, high = low - 1, high + 1  # in case the ends were at fault
    return found


def _line(
    mean: np.ndarray, variance: np.ndarray, bounds: Bounds, heaps: dict[float, np.ndarray], inside: np.ndarray
) -> _Line:
    """Roughly where the density lies on the line, from its first two moments."""
    least, most = bounds
    centre = (mean - sum(value * mass for value, mass in heaps.items())) / inside
    apart = sum(mass * (value - mean) ** 2 for value, mass in heaps.items())
    variance = ((variance - apart) / inside - (centre - mean) ** 2).clip(1e-300)
    if math.isinf(least):
        return _Line(centre, np.sqrt(variance))
    below, above = centre - least, most - centre if math.isfinite(most) else 1.0
    squared = np.log1p(variance / (below * above) ** 2)
    return _Line(np.log(below / above) - (squared / 2 if math.isinf(most) else 0.0), np.sqrt(squared))


def _ends(mixture: Densities, line: _Line, inside: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first probes at which a few of the nodes have next to no mass.

    By Chebyshev's inequality that holds beyond the `reach`, where a density may be slow to work out.
    """
    near = ~(line.at(PROBES[None], mixture.family.bounds)[0] > reach)
    shown = near & (_densities(mixture.thinned(PROBED_NODES), line, np.where(near, PROBES, 0.0)) > FAINT * inside)
    first, last = shown.argmax(1), len(PROBES) - 1 - shown[:, ::-1].argmax(1)
    return PROBES[first, None] - 1, PROBES[last, None] + 1


def _densities(mixture: Densities, line: _Line, v: np.ndarray) -> np.ndarray:
    y, slope = line.at(v, mixture.family.bounds)
    on_bound = (y <= mixture.family.bounds[0]) | (y >= mixture.family.bounds[1])
    return np.where(on_bound, 0.0, np.nan_to_num(mixture.densities(y) * slope, posinf=0.0))


def _is_sound(table: np.ndarray) -> np.ndarray:
    highest = np.abs(np.fft.rfft(table)[:, -2:]).max(1)
    return (np.abs(table.sum(1) - 1) < MISSED) & (highest < ROUGH)


def _places(size: int) -> np.ndarray:
    return (np.arange(size) + 0.5) / size


@cache
def _integrals(size: int) -> np.ndarray:
    """(size, CELLS): takes a periodic function's values at `_places` to its integral up to each cell's middle."""
    waves = 2 * np.pi * np.arange(1, size // 2)[:, None, None]
    start, end = _places(size)[:, None], _places(CELLS)
    return end + 2 * ((np.sin(waves * (end - start)) + np.sin(waves * start)) / waves).sum(0)


def _integrated(cdf: np.ndarray, edges: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The integral of (cdf - [y <= t])^2 by the midpoint rule, less that rule's leading error, which is all at y."""
    split = np.clip(y[:, None], edges[:, :-1], edges[:, 1:])
    below, above = split - edges[:, :-1], edges[:, 1:] - split
    midpoint = (below * cdf**2 + above * (1 - cdf) ** 2).sum(1) + np.abs(y - y.clip(edges[:, 0], edges[:, -1]))
    row, cell = np.arange(len(y)), (edges[:, 1:] < y[:, None]).sum(1).clip(1, CELLS - 2)
    mass, below, above = (cdf[row, cell + 1] - cdf[row, cell - 1]) / 2, below[row, cell], above[row, cell]
    return midpoint + mass * ((below + above) / 12 - below * above / (below + above).clip(1e-300))
