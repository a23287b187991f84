"""Theorem 1 of docs/theory/width-proofs.md, for one hidden layer. The LEADING directions' error falls as 1 / width."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anchornet.theory.networks import Polynomial
from anchornet.theory.width import spectral
from anchornet.theory.width.curves import Unavailable, Value
from anchornet.theory.width.gaussian import Rule, twelfth_pair
from anchornet.theory.width.layers import ROUNDING, Hidden, Spectrum
from anchornet.theory.width.moments import Moments, polynomial_rule
from anchornet.theory.width.spectral import AGREEMENT, MAX_WORK

RESULT = "fourth-order bound"
LEADING = 10  # directions whose first-order error is cancelled. Each one more gains under 4% at width 1e6
REMAINDER = 3.1  # the theorem's constant
RADII = 1 - np.geomspace(1e-7, 0.9, 120)  # r. Every one is valid, and the best is taken
CLEAR = 1e5  # times the kernel's error: an eigenvalue this large has its sixth power right to a tenth of AGREEMENT
NEGLIGIBLE = 1e-12  # of the largest singular value, and far above what rounding leaves of one that is zero


class Terms(NamedTuple):
    """For each choice of the two truncations k <= l."""

    lead: np.ndarray  # A
    remainder: np.ndarray  # (choices, 3), as `Moments.remainder`
    rest: np.ndarray  # q_l - q_k


@dataclass(frozen=True)
class FourthOrder:
    terms: Terms
    tails: np.ndarray | float = 0.0  # t_l
    floors: np.ndarray | float = 0.0  # for the kernel's rounding

    def at(self, width: float) -> Value:
        (lead, remainder, rest), m = self.terms, float(width)
        root = np.sqrt(remainder @ m ** -np.arange(3.0, 6.0))[:, None]
        higher = (REMAINDER * root / RADII**2 + np.sqrt(rest[:, None] / ((1 - RADII) * m))).min(1)
        bounds = np.sqrt((2 * lead / m + higher) ** 2 + 2 * self.tails) + self.floors
        return Value(float(bounds.min()), result=RESULT)


def at_full_rank(moments: Moments, variances: list[np.ndarray]) -> FourthOrder:
    """In the best of some Euclidean norms, each given by the variances that it leaves the coordinates."""
    lead, remainder = ([part(values) for values in variances] for part in (moments.lead, moments.remainder))
    return FourthOrder(Terms(np.array(lead), np.array(remainder), np.zeros(len(variances))))


def on_points(layer: Hidden) -> FourthOrder:
    if not layer.kernel.any():
        raise Unavailable("The network is zero here.")
    if isinstance(layer.net.activation, Polynomial):
        return _exact(layer, layer.net.activation)
    return _integrated(layer)


def _exact(layer: Hidden, phi: Polynomial) -> FourthOrder:
    values, rows, slopes = spectral.exact(layer, phi)
    leading = min(LEADING, int((values > NEGLIGIBLE**2 * values[0]).sum()))
    choices = _choices(leading, len(values))
    terms = _terms(polynomial_rule(rows[:leading], layer.factor.shape[1], phi.degree), values, slopes, choices)
    return FourthOrder(terms, Spectrum(values, rows, 0.0).tails()[choices[1]])


def _integrated(layer: Hidden) -> FourthOrder:
    """Keeps the truncations at which two rules agree on every term, and adds the tolerance of that agreement."""
    rules, points = twelfth_pair(layer.name, layer.factor), len(layer.factor)
    affordable = int(MAX_WORK / (len(rules[1].weights) * points)) - spectral.ACTIVATION_WORK  # directions
    spectrum = layer.spectrum
    if layer.accuracy > ROUNDING and points <= affordable:  # a series is less exact than these rules
        spectrum = min(spectrum, spectral.spectrum_under(rules, layer.outputs), key=lambda own: own.noise)
    kept = min(spectrum.usable, affordable)
    leading = min(LEADING, kept, int((spectrum.values > CLEAR * spectrum.noise).sum()))
    if leading < 1:
        raise Unavailable("There are too many points for quadrature.")
    values, choices, found = spectrum.values[:kept], _choices(leading, kept), []
    for rule in rules:
        own = projected(layer, rule, spectrum.vectors[:, :kept])
        slopes = spectral.slopes_under(own, Spectrum(values, np.eye(kept), 0.0), np.asarray)
        whitened = Rule(own.nodes[:, :leading] / np.sqrt(values[:leading]), own.weights)
        found.append(np.column_stack(_terms(whitened, values, slopes, choices)))
    coarse, fine = found
    agreed = (np.abs(fine - coarse) <= AGREEMENT * fine).all(1)
    if not agreed.any():
        raise Unavailable("Two quadrature rules disagree.")
    safe, (k, last) = fine[agreed] * (1 + 2 * AGREEMENT), choices[:, agreed]
    # Where no direction is left out, the kernel's error only moves the moments, by less than that tolerance.
    floors = np.where(k == points, 0.0, 3 * spectrum.floor)
    return FourthOrder(Terms(safe[:, 0], safe[:, 1:4], safe[:, 4]), spectrum.tails()[last], floors)


def projected(layer: Hidden, rule: Rule, vectors: np.ndarray) -> Rule:
    """The same rule, whose nodes are now the neuron's coordinates along these columns."""
    basis = np.ascontiguousarray(vectors)
    return Rule(np.vstack([outputs @ basis for outputs, _ in spectral.blocks(rule, layer.outputs)]), rule.weights)


def _choices(leading: int, rank: int) -> np.ndarray:
    """Every k and l, as two rows."""
    return np.array([(k, last) for k in range(1, leading + 1) for last in range(k, rank + 1)]).T


def _terms(whitened: Rule, values: np.ndarray, slopes: np.ndarray, choices: np.ndarray) -> Terms:
    (k, last), counts = choices, list(range(1, whitened.nodes.shape[1] + 1))
    each = list(zip(Moments.nested(whitened, counts), (values[:count] for count in counts), strict=True))
    lead = np.array([moments.lead(own) for moments, own in each])
    remainder = np.array([moments.remainder(own) for moments, own in each])
    cancelled = np.where(last > k, np.finfo(float).eps * len(slopes) * slopes[last], 0.0)
    return Terms(lead[k - 1], remainder[k - 1], (slopes[last] - slopes[k]).clip(0) + cancelled)
