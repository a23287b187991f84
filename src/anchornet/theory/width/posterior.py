"""After some rows with normal noise: how far the network's posterior is from the Gaussian process's."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from anchornet.errors import InputError, check_number
from anchornet.theory.networks import Polynomial
from anchornet.theory.networks.network import as_points
from anchornet.theory.width import christoffel, hermite
from anchornet.theory.width.curves import Unavailable, Value
from anchornet.theory.width.gaussian import Rule, preactivation_factor, twelfth_pair
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.layers import Hidden, first_factor
from anchornet.theory.width.moments import MAX_RANK, Moments, polynomial_rule
from anchornet.theory.width.rate import CLEAR, RADII, projected
from anchornet.theory.width.setting import Setting
from anchornet.theory.width.shift import Expansion, Shift
from anchornet.theory.width.spectral import AGREEMENT

MAX_ROWS = 1_000
LARGEST_TILT = 0.25  # the variance of a hidden layer's log evidence. The expansion's relative error is about as large
LEAST_NOISE = 1e-4  # of the output's size. The kernel's own error would show in a posterior with less


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    noise: float

    @classmethod
    def checked(cls, given: Any, noise: Any, setting: Setting) -> "Rows":
        if not isinstance(given, tuple | list) or len(given) != 2 or noise is None:
            raise InputError("The posterior needs given=(x, y), and the sd of y's noise as noise=.")
        check_number("noise", noise, low=LEAST_NOISE * setting.size, high=1e50)
        x, y = (
            as_points(own, f"given's {name}").detach().cpu().double().numpy()
            for name, own in zip("xy", given, strict=True)
        )
        if y.shape != (len(x), 1) or x.shape[1] != setting.inputs:
            raise InputError(
                f"given needs x with {setting.inputs} input(s) and one y a row, not the shapes {x.shape} and {y.shape}."
            )
        if not 0 < len(x) <= MAX_ROWS:
            raise InputError(f"given takes 1 to {MAX_ROWS:,} rows, not {len(x):,}. Use a subset.")
        setting.kappa(np.square(x).sum(1), setting.inputs)
        return cls(x.copy(), y[:, 0].copy(), float(noise))

    def merged(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each distinct x: its first row, its mean y and that mean's variance. The likelihood keeps its shape."""
        _, first, place, counts = np.unique(self.x, axis=0, return_index=True, return_inverse=True, return_counts=True)
        return first, np.bincount(place.ravel(), self.y) / counts, self.noise**2 / counts


@dataclass(frozen=True, eq=False)
class Conditioned:
    setting: Setting
    rows: Rows
    points: np.ndarray | None  # None on a box or a ball

    def total_variation(self, width: float) -> Value:
        """Theorem 2 of docs/theory/width-proofs.md."""
        self.setting.need_one_layer("The bound on the posterior")
        *others, bound = (own.bound(float(width)) for own in self._tilts)
        if bound >= 1:
            raise Unavailable("The bound is 1 or more at this width, which says nothing. It needs a far wider network.")
        if any(abs(other - bound) > AGREEMENT * bound for other in others):
            raise Unavailable("Two quadrature rules disagree on the neuron's twelfth moments.")
        return Value(bound * (1 + 2 * AGREEMENT if others else 1), result=self.scope)

    @property
    def scope(self) -> str:
        return "at all inputs together" if self.setting.polynomial else "at the points and the given rows together"

    def shift(self, width: float) -> Shift:
        self.setting.need_one_layer("The shift of the posterior mean")
        if self._expansion.tilt > LARGEST_TILT * width:
            raise Unavailable(
                "These rows tell so much about the hidden layer that the expansion in 1 / width needs a width of "
                f"{math.ceil(self._expansion.tilt / LARGEST_TILT):,} or more. Use fewer rows, or more noise."
            )
        return self._expansion.shift

    @cached_property
    def _tilts(self) -> list["Tilt"]:
        """One for each quadrature rule, the finest last."""
        phi = self.setting.polynomial
        found = [self._of_polynomial(phi)] if phi else self._on_points()
        return [
            Tilt.of(Moments.of(rule), features, self.rows, self.setting.net.output_bias_var) for rule, features in found
        ]

    def _of_polynomial(self, phi: Polynomial) -> tuple[Rule, np.ndarray]:
        """A rule for u, and the P for which the outputs at the given rows are P u."""
        net, inputs = self.setting.net, self.setting.inputs
        neuron = Harmonics(net, phi, inputs)
        if not 0 < neuron.rank <= MAX_RANK:
            raise Unavailable(f"It takes a neuron of rank 1 to {MAX_RANK}, and this one has rank {neuron.rank:,}.")
        basis = christoffel.spanning(neuron)
        outputs = math.sqrt(net.output_weight_var) * hermite.ridge(
            phi.coefficients, preactivation_factor(net, self.rows.x)
        )
        return polynomial_rule(basis, inputs + 1, phi.degree), outputs @ basis.T

    def _on_points(self) -> list[tuple[Rule, np.ndarray]]:
        if self.points is None or not self.setting.name:
            raise Unavailable("It needs a kernel of low rank: a polynomial, or a named activation on a few points.")
        distinct, place = np.unique(np.vstack([self.rows.x, self.points]), axis=0, return_inverse=True)
        if len(distinct) > MAX_RANK:
            raise Unavailable(
                f"With this activation it takes {MAX_RANK} points and rows together, not {len(distinct):,}."
            )
        layer = self._layer(distinct)
        values, vectors, noise = layer.spectrum
        if values[-1] <= CLEAR * noise:
            raise Unavailable("The points and rows lie so close that the kernel's least eigenvalue is not certain.")
        features = (vectors * np.sqrt(values))[place.ravel()[: len(self.rows.x)]]
        rules = (projected(layer, rule, vectors) for rule in twelfth_pair(layer.name, layer.factor))
        return [(Rule(rule.nodes / np.sqrt(values), rule.weights), features) for rule in rules]

    def _layer(self, points: np.ndarray) -> Hidden:
        net = self.setting.net
        return Hidden(net, first_factor(net, points), net.output_weight_var)

    @cached_property
    def _expansion(self) -> Expansion:
        x, y, noise = self.rows
        layer = self._layer(np.vstack([x, x if self.points is None else self.points]))
        return Expansion(layer, y, noise, self.setting.rng(3))


@dataclass(frozen=True)
class Tilt:
    """What Theorem 2 needs of the Gaussian process's posterior."""

    moments: Moments
    log_kappas: tuple[float, float]  # of kappa_2 and kappa_inf
    mean: float  # of H
    sd: float

    @classmethod
    def of(cls, moments: Moments, features: np.ndarray, rows: Rows, bias_var: float) -> "Tilt":
        """The output bias is integrated out, as noise that all the rows share."""
        first, means, variances = rows.merged()
        root = np.linalg.cholesky(np.diag(variances) + bias_var)
        features, y = (solve_triangular(root, own, lower=True) for own in (features[first], means))
        left, singular, right = np.linalg.svd(features, full_matrices=False)
        along, gains = left.T @ y, singular**2

        def log_mean(power: int) -> float:
            """z(power): of the likelihood to that power under the prior, over the likelihood's largest value."""
            return float(-power * along**2 @ (1 / (1 + power * gains)) - np.log1p(power * gains).sum()) / 2

        centre = right.T @ (singular * along / (1 + gains))
        covariance = np.eye(len(centre)) - right.T * (gains / (1 + gains)) @ right
        return cls(
            moments, (log_mean(2) / 2 - log_mean(1), -log_mean(1)), *_quartic(moments.fourth, centre, covariance)
        )

    @np.errstate(over="ignore", invalid="ignore")
    def bound(self, width: float) -> float:
        (second, fourth, sixth), (kappa_2, kappa_inf) = self.moments.averaged(width), np.exp(self.log_kappas)
        series = kappa_2 * np.sqrt(5 * second * fourth / (16 * (1 - RADII**2)))
        eps = float((series + (1.37 * kappa_2 + kappa_inf) * sixth / RADII**6).min())
        evidence = 1 + self.mean / width - eps
        return (self.sd / (2 * width) + eps) / evidence if evidence > 0 else math.inf


def _quartic(fourth: np.ndarray, centre: np.ndarray, covariance: np.ndarray) -> tuple[float, float]:
    """The mean and the sd of H = S : He_4(x) / 8 under a Gaussian, from the means of H's derivatives."""
    square, excess = np.outer(centre, centre), covariance - np.eye(len(centre))
    of_hermite = [  # the means of He_0 to He_4, up to an order of the indices that S does not see
        np.ones(()),
        centre,
        square + excess,
        np.multiply.outer(centre, square + 3 * excess),
        np.multiply.outer(square, square + 6 * excess) + 3 * np.multiply.outer(excess, excess),
    ]
    slopes = [math.perm(4, order) / 8 * np.tensordot(fourth, of_hermite[4 - order], 4 - order) for order in range(5)]
    variance = 0.0
    for order, slope in enumerate(slopes[1:], 1):
        raised = slope
        for _ in range(order):
            raised = np.tensordot(raised, covariance, (0, 0))
        variance += float((slope * raised).sum()) / math.factorial(order)
    return float(slopes[0]), math.sqrt(max(variance, 0.0))
