"""The width certificate as users see it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from anchornet.errors import InputError, check_number, check_whole, unknown
from anchornet.runtime import seed_or_fresh
from anchornet.theory.networks import Network, Polynomial
from anchornet.theory.networks.network import as_points
from anchornet.theory.width import rate
from anchornet.theory.width.coupling import MIN_DRAWS, work
from anchornet.theory.width.curves import Unavailable, Value
from anchornet.theory.width.points import OnPoints, check_size
from anchornet.theory.width.posterior import Conditioned, Rows
from anchornet.theory.width.posterior_result import PosteriorWidth
from anchornet.theory.width.promises import promised
from anchornet.theory.width.regions import Ball, Box
from anchornet.theory.width.sets import OnSet
from anchornet.theory.width.setting import Setting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LABELS = {
    "published": "published upper bound",
    "bound": "best upper bound",
    "confident": "confident upper bound",
    "estimate": "sampled upper bound",
    "coupling": "simulated coupling",
    "lower": "lower bound",
}
SCOPE = "These distances concern the prior: the network before it sees data. They say nothing about a trained network."
MAX_REQUIRED, MAX_OUTPUTS, MAX_DERIVATIVES = 10**30, 10**6, 4
DELTA = 0.05
ROOM = 0.5  # of the bound. An estimate below that shows that sampling would gain much


class WidthCertificate:
    """What `certify_width` returns: bounds on a 2-Wasserstein distance, in the units of the network's output.

    Each figure is computed on first use. It is None where no result gives it, and `reasons` then says why.

    Attributes:
        posterior: with `given`, the proved `total_variation` between the posteriors and the estimated `shift` of the
            mean.

    Example:
        >>> certificate = an.certify_width(an.Network(depth=1, activation="relu"), [[0.5]])
        >>> width = certificate.required_width(0.01)
    """

    def __init__(self, setting: Setting, seed: int, posterior: PosteriorWidth | None = None) -> None:
        self._setting, self._seed, self.posterior = setting, seed, posterior
        self._found: dict[str, Value | str] = {}
        self._delta: float | None = None  # that `confident` was last asked for
        self.network = setting.net

    def _at(self, name: str, widths: Sequence[int], *options: Any) -> Value:
        options = (self._delta, self._seed) if name == "confident" else options
        value, error, result = getattr(self._setting, name)(widths, *options)
        return Value(value * self._setting.outputs**0.5, error * self._setting.outputs**0.5, result)

    @property
    def _labels(self) -> dict[str, str]:
        """`confident` can take half a minute, so it is shown only once it was asked for."""
        return {name: label for name, label in LABELS.items() if name != "confident" or self._delta}

    def _figure(self, name: str) -> Value | None:
        if name not in self._found:
            try:
                self._found[name] = self._at(name, self.network.widths)
            except Unavailable as reason:
                self._found[name] = str(reason)
        found = self._found[name]
        return None if isinstance(found, str) else found

    def _field(self, name: str, field: str = "value") -> Any:
        return getattr(self._figure(name), field, None)

    @property
    def bound(self) -> float | None:
        """The least upper bound that needs no sampling."""
        return self._field("bound")

    @property
    def result(self) -> str | None:
        """The name of the result that gave `bound`."""
        return self._field("bound", "result")

    def confident(self, delta: float = DELTA) -> float | None:
        """An upper bound from sampled neurons, which is false with probability at most delta. It never exceeds `bound`.

        It gains on points, for a named activation. From then on the printout, `to_dict` and `plot` have it too.

        Args:
            delta: that probability, over the seed.

        Returns:
            The bound, or None if there is none.

        Example:
            >>> certificate = an.certify_width(an.Network(depth=2, activation="relu"), data[["x", "z"]][:10])
            >>> certificate.confident(0.01) < certificate.bound
            True
        """
        check_number("delta, the chance that the bound is false,", delta, 0, 0.5)
        self._delta = float(delta)
        self._found.pop("confident", None)
        return self._field("confident")

    @property
    def published(self) -> float | None:
        """The bound of Wiederhold, Ayday and Ghoshdastidar."""
        return self._field("published")

    @property
    def estimate(self) -> float | None:
        """The least upper bound when moments may be sampled. It equals `bound` where sampling adds nothing."""
        return self._field("estimate")

    @property
    def estimate_error(self) -> float | None:
        """The standard error of `estimate`."""
        return self._field("estimate", "error")

    @property
    def coupling(self) -> float | None:
        """The distance that one coupling achieves in simulation. It estimates an upper bound, not the best one."""
        return self._field("coupling")

    @property
    def coupling_error(self) -> float | None:
        """The standard error of `coupling`."""
        return self._field("coupling", "error")

    @property
    def lower(self) -> float | None:
        """A lower bound, from the outputs at single inputs."""
        return self._field("lower")

    @property
    def size(self) -> float:
        """The process's standard deviation: its root mean square over the points, or its largest on the set."""
        return self._setting.size * self._setting.outputs**0.5

    @property
    def reasons(self) -> dict[str, str]:
        """Why each figure that is None is missing."""
        return {name: str(self._found[name]) for name in self._labels if self._figure(name) is None}

    @cached_property
    def constants(self) -> dict[str, Any]:
        """The intermediate quantities that could be computed, under the names in docs/theory/width-proofs.md."""
        return self._setting.constants()

    def required_width(self, tolerance: float, *, by: str = "bound", delta: float | None = None) -> int | None:
        """The least width, the same in every layer, at which a figure is within a tolerance.

        Args:
            tolerance: in the output's units.
            by: "bound", "confident", "estimate" or "published".
            delta: of "confident". None is the last that was asked for, or 0.05.

        Returns:
            That width, or None if there is none.
        """
        check_number("tolerance", tolerance)
        if by not in (choices := ("bound", "confident", "estimate", "published")):
            raise unknown("figure", by, choices)
        if by == "confident":
            self.confident((self._delta or DELTA) if delta is None else delta)

        def enough(width: int) -> bool:
            with suppress(Unavailable):  # as where a narrow network's bound overflows
                return self._at(by, [width] * self.network.depth).value <= tolerance
            return False

        low, high = 0, MAX_REQUIRED
        if enough(high):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if enough(middle) else (middle, high)
            return high
        return None

    def effective_rank(self, order: int) -> float | None:
        """lambda+(K) / n on a midpoint grid of the box.

        The published sup-norm bound needs this to stay above `constants["nu"]` from order `constants["k_1"]` on.

        Args:
            order: the grid's points a side.

        Returns:
            That ratio, or None if it is below rounding.
        """
        if not isinstance(self._setting, OnSet) or self.network.depth > 1:
            raise InputError("The effective-rank check needs a box or a ball, and one hidden layer.")
        return self._setting.effective_rank(order)

    def _status(self, name: str) -> str:
        if name == "coupling" or (name == "estimate" and self.estimate != self.bound):
            return "estimated"
        if name == "confident" and self._field(name) != self.bound:
            return f"holds with probability {1 - (self._delta or DELTA):.10g}"
        if self._setting.custom and name in ("published", "lower"):  # their integrals have no allowance for a spike
            return "estimated"
        assumed = name == "published" and self._setting.sup and not self._setting.polynomial
        return "sketched, if alpha and nu hold" if assumed else "proved"

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as plain JSON. The kernel matrix is left out of the constants."""
        setting = self._setting
        where: dict[str, Any] = {"points": len(setting.kappas)}
        if isinstance(setting, OnSet):
            where = {type(setting.region).__name__.lower(): _plain(asdict(setting.region))}
        fields = ("result", "estimate_error", "coupling_error", "size", "reasons")
        return {
            "network": _plain(self.network.to_json()),
            "norm": "sup" if setting.sup else "per point",
            **where,
            "inputs": setting.inputs,
            "outputs": setting.outputs,
            "derivatives": setting.derivatives,
            **{name: self._field(name) for name in self._labels},
            **({"delta": self._delta, "seed": self._seed} if self._delta else {}),
            **{name: getattr(self, name) for name in fields},
            "status": {name: self._status(name) for name in self._labels if self._figure(name)},
            "constants": _plain({name: value for name, value in self.constants.items() if name != "K"}),
            "scope": SCOPE,
            **({"posterior": self.posterior.to_dict()} if self.posterior else {}),
        }

    def plot(self) -> "Figure":
        """Every figure against width, the same in each layer. The lower bound is drawn in its closed form."""
        from anchornet.theory.width.plot import against_width

        setting, depth, own = self._setting, self.network.depth, self.network.widths
        top = max(6, math.ceil(math.log10(max(own))) + 1)
        widths = [round(width) for width in np.logspace(0, top, 31)]
        series: dict[str, dict[int, float]] = {name: {} for name in self._labels}
        for name, m in product([name for name in series if name != "coupling"], widths):
            if self._figure(name):
                with suppress(Unavailable):
                    series[name][m] = self._at(name, [m] * depth, *[False] * (name == "lower")).value
        with suppress(Unavailable):
            points = len(setting.layers[0].factor)
            cheap = [4**k for k in range(1, 9) if MIN_DRAWS * work([4**k] * depth, points) <= 1e7 * max(points, 50)]
            series["coupling"] = {m: self._at("coupling", [m] * depth, 2e8).value for m in cheap}
        if len(set(own)) == 1 and self.coupling is not None:
            series["coupling"][own[0]] = self.coupling
        series = {name: own for name, own in series.items() if name == "bound" or own != series["bound"]}
        labelled = {name: (LABELS[name], values) for name, values in series.items()}
        return against_width(labelled, self.size, own[0] if len(set(own)) == 1 else None, setting.sup)

    def __repr__(self) -> str:
        setting, net = self._setting, self.network
        if isinstance(setting, OnSet):
            where = f"at the worst input of a {type(setting.region).__name__.lower()}"
            where = f"with its derivatives up to order {setting.derivatives}, {where}" if setting.derivatives else where
        else:
            where = f"per point, over {_count(len(setting.kappas), 'point')}"
        width = f"{net.width:,}" if isinstance(net.width, int) else " then ".join(f"{m:,}" for m in net.widths)
        title = (
            f"Distance (W2) from a {setting.phi.name} network with {_count(net.depth, 'hidden layer')} of width {width}"
            f" to its Gaussian process, {where} in {_count(setting.inputs, 'input')}. "
            f"{'The output has' if setting.outputs == 1 else f'Its {setting.outputs:,} outputs together have'} size "
            f"{self.size:.3g}."
        )
        rows, notes = [f"{'':<23}{'distance':>10}{'of output':>12}"], []
        for name, label in self._labels.items():
            found = self._figure(name)
            if found is None:
                notes.append(f"No {label}. {self._found[name]}")
            elif name != "estimate" or self._status(name) == "estimated":
                ratio = found.value / self.size if self.size else 0.0
                share = f"{100 * ratio:.3g}%" if ratio < 10 else f"{ratio:.3g} x"
                detail = f", standard error {found.error:.1g}" if found.error else f": {found.result}"
                rows.append(f"{label:<23}{found.value:>10.3g}{share:>12}   {self._status(name)}{detail.rstrip(': ')}")
        if self.bound and self.coupling and self.result == rate.RESULT and self.coupling > self.bound:
            notes.insert(0, "The coupling lies above the best bound, which proves that a closer coupling exists.")
        if self.bound and min(self.bound, self._field("confident") if self._delta else math.inf) >= self.size:
            notes.insert(0, "The best upper bound exceeds the size of the output, so it says little at this width.")
        if (
            not self._delta
            and not setting.sup
            and setting.name
            and self.bound
            and self.estimate
            and self.estimate < ROOM * self.bound
        ):
            notes.insert(0, "confident(0.05), or --delta 0.05, gives a far closer bound, with 95% confidence.")
        after = ["", repr(self.posterior)] if self.posterior else []
        return "\n".join([title, "", *rows, "", *notes, SCOPE, *after])


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _plain(record: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        return list(value) if isinstance(value, tuple) else value

    return {name: convert(value) for name, value in record.items()}


def certify_width(
    net: Network,
    where: Any,
    *,
    outputs: int = 1,
    derivatives: int = 0,
    seed: int | None = None,
    growth: tuple[float, int] | None = None,
    lipschitz: float | None = None,
    alpha: float | None = None,
    nu: float | None = None,
    given: tuple[Any, Any] | None = None,
    noise: float | None = None,
) -> WidthCertificate:
    """Bound the distance between a finite network's prior and its Gaussian process.

    Args:
        net: a `Network`.
        where: an array (points, inputs), for the distance per point; or a `Box` or a `Ball`, for the sup norm.
        outputs: how many share the hidden layers. The distance is then Euclidean over them.
        derivatives: on a box or a ball, the order up to which every partial derivative is held to the distance too.
        seed: of the figures that are sampled. None is 0 for the estimates, and a fresh one for `confident`, whose
            probability is over a seed that was not chosen.
        growth: for a custom activation, (A, p), which promises |phi(z)| <= A (1 + |z|)^p.
        lipschitz: for a custom activation, a bound on its slope.
        alpha, nu: they assume lambda+ >= nu n^(1 - alpha) on midpoint grids, which gives the published sup-norm bound
            for an activation that is not a polynomial.
        given: (x, y), a few rows. The result's `posterior` then says how far the two posteriors are apart.
        noise: the sd of the normal noise in that y.

    Returns:
        A `WidthCertificate`.

    Example:
        >>> net = an.Network(width=10_000, depth=1, activation="relu")
        >>> bool(an.certify_width(net, [[0.5]]).bound < 0.001)
        True
    """
    if not isinstance(net, Network):
        raise InputError(f"The first argument must be an an.Network, not a {type(net).__name__}.")
    if net.parametrization == "mean_field":
        raise InputError(
            "A mean_field network has no Gaussian process to approach: its prior shrinks to its bias as it widens. "
            'Use parametrization="ntk".'
        )
    if not net.depth:
        raise InputError("A network of depth 0 has no width to certify: its prior is exactly a Gaussian process.")
    check_whole("seed", 0 if seed is None else seed, 0, 2**63 - 1)
    check_whole("outputs", outputs, 1, MAX_OUTPUTS)
    check_whole("derivatives", derivatives, 0, MAX_DERIVATIVES)
    if derivatives and not isinstance(where, Box | Ball):
        raise InputError("derivatives= needs an an.Box or an an.Ball.")
    phi, decay = promised(net, growth, lipschitz), None
    if alpha is not None or nu is not None:
        if alpha is None or nu is None or not isinstance(where, Box | Ball) or isinstance(net.activation, Polynomial):
            raise InputError("alpha and nu go together, on a box or a ball, for an activation that is no polynomial.")
        check_number("alpha", alpha)
        check_number("nu", nu)
        decay = (float(alpha), float(nu))
    points = None if isinstance(where, Box | Ball) else _points(where, net.depth)
    shared = net, phi, seed or 0, int(outputs)
    setting = OnSet(*shared, where, decay, int(derivatives)) if points is None else OnPoints(*shared, points)
    posterior = None
    if given is not None or noise is not None:
        if outputs > 1:
            raise InputError("A posterior is for one output.")
        posterior = PosteriorWidth(Conditioned(setting, Rows.checked(given, noise, setting), points))
    return WidthCertificate(setting, seed_or_fresh(seed), posterior)


def _points(where: Any, depth: int) -> np.ndarray:
    points = as_points(where, "points")
    if not points.numel():
        raise InputError("points must have at least one row and one input.")
    check_size(len(points), depth)
    return points.detach().cpu().double().numpy().copy()
