"""How far finite width moves the posterior mean, to first order in 1 / width. See docs/theory/width-proofs.md."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from anchornet.theory.width.gaussian import Rule, sample
from anchornet.theory.width.layers import Hidden
from anchornet.theory.width.spectral import REPLICATES, blocks
from anchornet.threads import in_turn, quiet_blas

WORK, FEWEST_NEURONS, MOST_NEURONS = 2e8, 1_024, 32_768  # multiplications and neurons, in one replicate


class Shift(NamedTuple):
    """At each point. The network's posterior mean is about mean + coefficient / width."""

    mean: np.ndarray
    sd: np.ndarray
    coefficient: np.ndarray
    error: np.ndarray


class Expansion:
    """The layer's first points are the given rows, and the others those at which the mean is wanted."""

    def __init__(self, layer: Hidden, y: np.ndarray, noise: float, random: np.random.Generator) -> None:
        kernel, count = layer.kernel + layer.net.output_bias_var, len(y)
        self.layer, self.count, self.random = layer, count, random
        self.inverse = cho_solve(cho_factor(kernel[:count, :count] + noise**2 * np.eye(count)), np.eye(count))
        self.alpha, self.gain = self.inverse @ y, kernel[count:, :count] @ self.inverse
        self.mean = kernel[count:, :count] @ self.alpha
        self.sd = np.sqrt((kernel.diagonal()[count:] - (self.gain * kernel[count:, :count]).sum(1)).clip(0))
        # The means of e y^T, e s and s^2 - q are known from the kernel, so only their fluctuations are sampled.
        own = layer.kernel[:count, :count]
        unexplained = layer.kernel[count:, :count] - self.gain @ own
        self.known = unexplained @ self.inverse @ own @ self.alpha
        self.usual_move = unexplained @ self.alpha
        self.usual_fit = self.alpha @ own @ self.alpha - (self.inverse * own).sum()

    @property
    def tilt(self) -> float:
        """Over the width, the variance of a hidden layer's log evidence. One replicate gives it closely enough."""
        return self._first[1]

    @cached_property
    def shift(self) -> Shift:
        first, rules = self._first, (self._neurons() for _ in range(1, REPLICATES))
        with quiet_blas():
            coefficients = np.array([own for own, _ in (first, *in_turn(self._replicate, rules))])
        error = coefficients.std(0, ddof=1) / math.sqrt(REPLICATES)
        return Shift(self.mean, self.sd, coefficients.mean(0), error)

    @cached_property
    def _first(self) -> tuple[np.ndarray, float]:
        return self._replicate(self._neurons())

    def _neurons(self) -> Rule:
        count = int(np.clip(WORK / (self.count * len(self.layer.kernel)), FEWEST_NEURONS, MOST_NEURONS))
        return sample(self.layer.factor.shape[1], count, self.random)

    def _replicate(self, neurons: Rule) -> tuple[np.ndarray, float]:
        """The coefficients and the tilt."""
        coefficients, tilt = self.known, 0.0
        for outputs, weights in blocks(neurons, self.layer.outputs):
            seen, others = outputs[:, : self.count], outputs[:, self.count :]
            s, q = seen @ self.alpha[:, None], (seen @ self.inverse * seen).sum(1, keepdims=True)
            move, fit = (others - seen @ self.gain.T) * s, (s**2 - q - self.usual_fit) / 2
            coefficients = coefficients + (weights * ((move - self.usual_move) * fit - move * q)).sum(0)
            tilt += float((weights * fit**2).sum())
        return coefficients, tilt
