"""The spectral bound from sampled neurons, false with a stated probability at most. See docs/theory/width-proofs.md."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anchornet.theory.risk import kl_inverse
from anchornet.theory.width import spectral
from anchornet.theory.width.curves import Curve
from anchornet.theory.width.layers import Hidden

RESULT = "spectral bound"
_LINEAR, _BOUNDED = (0.0, 1.0), (1.0, 0.0)
# Pairs (a, b) with phi(z)^2 <= a + b z^2 for every z.
ENVELOPES = {name: [_LINEAR] for name in ("relu", "leaky_relu", "gelu", "silu")}
ENVELOPES |= {"softplus": [(2 * math.log(2) ** 2, 2.0)], "sigmoid": [_BOUNDED]}
ENVELOPES |= {"tanh": [_BOUNDED, _LINEAR], "erf": [_BOUNDED, (0.0, 4 / math.pi)]}
FALL = 4.0  # of the eigenvalues, from one truncation to the next. Each truncation takes a share of delta
PILOT, FEWEST = 4_096, 8_192  # neurons
HITS = 100  # the sum of the terms, each in [0, 1], that is aimed at. The bound is then within about a fifth
WORK = 2.2e11  # multiplications in all the layers, which take about half a minute
BLOCK = 2**17  # numbers at a time


class Sums(NamedTuple):
    """Of one layer's sample, for each truncation."""

    ranks: np.ndarray  # k
    means: np.ndarray  # of the terms
    neurons: int


@dataclass(frozen=True)
class Tilted:
    """Neurons drawn in proportion to h = (sum_i sizes_i g_i^2)^2, which is at least |y|^4. The first g is always 1."""

    layer: Hidden

    @cached_property
    def rotated(self) -> Hidden:
        """The same layer, with a factor whose columns are orthogonal."""
        left, singular, _ = np.linalg.svd(self.layer.factor, full_matrices=False)
        return Hidden(self.layer.net, left * singular, self.layer.variance)

    @cached_property
    def sizes(self) -> np.ndarray:
        factor, name = self.rotated.factor, str(self.layer.name)
        each = (np.r_[a * len(factor), b * np.square(factor).sum(0)] for a, b in ENVELOPES[name])
        return self.layer.variance * min(each, key=np.sum)

    @property
    def mean(self) -> float:
        """Of h."""
        return float(self.sizes.sum() ** 2 + 2 * np.square(self.sizes[1:]).sum())

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The neurons' outputs, and their h. A factor g_i^2 in the density gives g_i^2 two more degrees of freedom."""
        sizes, rows = self.sizes, np.arange(count)
        g = np.column_stack([np.ones(count), random.standard_normal((count, len(sizes) - 1))])
        if sizes[1:].any():
            pairs = random.choice(len(sizes), (2, count), p=sizes / sizes.sum())
            squares = np.square(sizes[1:] / sizes[1:].max())
            twice = 1 + random.choice(len(squares), count, p=squares / squares.sum())
            for picked in np.where(random.random(count) < 2 * np.square(sizes[1:]).sum() / self.mean, twice, pairs):
                own = g[rows, picked]
                g[rows, picked] = np.copysign(np.sqrt(own**2 + random.chisquare(2, count) * (picked > 0)), own)
        return self.rotated.outputs(g[:, 1:]), (np.square(g) @ sizes) ** 2

    def sums(self, ranks: np.ndarray, count: int, random: np.random.Generator) -> Sums:
        spectrum, step = self.layer.spectrum, max(256, BLOCK // sum(self.layer.factor.shape))
        values, basis = spectrum.values[: ranks[-1]], np.ascontiguousarray(spectrum.vectors[:, : ranks[-1]])
        fourth = np.zeros((len(values), len(values)))
        for start in range(0, count, step):
            outputs, h = self.draw(min(step, count - start), random)
            squares = np.square(outputs @ basis) / np.sqrt(h)[:, None]
            fourth += squares.T @ squares
        return Sums(ranks, spectral.accumulate(fourth / count, values)[ranks] * values[ranks - 1], count)

    def sampled(self, width: int, work: float, random: np.random.Generator) -> Sums | None:
        """A pilot, which the bound never reads, sizes the sample for the truncation that suits this width."""
        spectrum, (points, dimension) = self.layer.spectrum, self.layer.factor.shape
        if not spectrum.usable:
            return None
        values = spectrum.values[: spectrum.usable]
        steps = np.floor(np.log(values / values[-1]) / math.log(FALL))
        ranks = np.flatnonzero(np.diff(steps, append=-1)) + 1
        pilot = self.sums(ranks, PILOT, random).means
        slopes = pilot * self.mean / values[ranks - 1] - values.cumsum()[ranks - 1]
        best = pilot[np.argmin(slopes / width + 2 * spectrum.tails()[ranks])]
        cost = points * (dimension + 2 * len(values) + spectral.ACTIVATION_WORK) + 200 * dimension
        return self.sums(ranks, int(max(FEWEST, min(HITS / max(best, 1e-300), work / cost))), random)

    def curve(self, sums: Sums, delta: float) -> Curve:
        """With probability 1 - delta, it holds at every width."""
        (ranks, means, count), spectrum = sums, self.layer.spectrum
        least, noise = spectrum.values[ranks - 1], math.sqrt(len(spectrum.values)) * spectrum.noise
        upper = np.array([kl_inverse(min(own, 1.0), math.log(len(ranks) / delta) / count) for own in means])
        slopes = upper * self.mean / least - spectrum.values.cumsum()[ranks - 1] + 2 * noise
        offsets = 2 * spectrum.tails()[ranks] + noise + spectrum.noise**2 / least
        return Curve(RESULT, slopes.clip(0), offsets, spectrum.floor)
