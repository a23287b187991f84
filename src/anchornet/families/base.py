"""The contract of a family: a distribution for y, given parameters on the link scale."""

import copy
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet import failures
from anchornet.errors import InputError, unknown
from anchornet.families.inversion import from_line, invert, to_line
from anchornet.families.numerics import (
    differenced,
    hermite,
    in_front,
    log_odds,
    log_rate,
    moments,
    on_host,
)

# What fitting and scoring give a row that the settings rule out, as it does one beyond a bound that no training row
# passed. Such a row does not pull on the fit, and leaves a mean score finite.
RULED_OUT = math.log(1e-9)

ROLES = ("mean", "location", "scale", "spread", "shape", "share")
_INVERSE_LINKS: dict[str, Any] = {"identity": lambda eta: eta, "log": torch.exp, "logit": torch.sigmoid}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a `Family`.

    Args:
        name: as results show it.
        link: "identity", "log" or "logit".
        shared: whether it has one value for all rows and groups.
        role: "mean" (of y), "location" (any other centre), "scale" (a width in the location's own units, on the log
            link), "spread" (any other width), "shape" or "share". None is a location, on the identity link.

    Example:
        >>> scale = an.Parameter("scale", "log", role="scale")
    """

    name: str
    link: str = "identity"
    shared: bool = False
    _: KW_ONLY
    role: str | None = None

    def __post_init__(self) -> None:
        if self.link not in _INVERSE_LINKS:
            raise InputError(f"The link of {self.name!r} must be 'identity', 'log' or 'logit', not {self.link!r}.")
        if self.role is None and self.link != "identity":
            raise InputError(f"Say what {self.name!r} is with role=, one of {', '.join(map(repr, ROLES))}.")
        if self.role is None:
            object.__setattr__(self, "role", "location")
        elif self.role not in ROLES:
            raise unknown("role", self.role, ROLES)
        elif self.role == "scale" and self.link != "log":
            raise InputError(f"The scale {self.name!r} needs the link 'log'.")


class Responses(NamedTuple):
    """The training rows' y, from which a family learns its settings."""

    y: np.ndarray
    weight: np.ndarray
    censored: np.ndarray | None = None
    classes: int = 0
    entry: np.ndarray | None = None
    cause: np.ndarray | None = None  # the position of each row's among the `causes`, where there are several
    causes: list | None = None

    @property
    def sides(self) -> np.ndarray:
        """-1, 0 or 1 for left-censored, observed and right-censored."""
        return np.zeros(len(self.y), dtype=int) if self.censored is None else self.censored


class Family:
    """The base class of a distribution for the response. Subclass it to add your own.

    A subclass needs `name`, `parameters`, `log_prob` and `cdf`, and `kind` or `bounds` unless y can be any number.
    Everything else is then found numerically.

    `eta` has shape (..., rows, parameters) and is on the link scale, in the response's own units. Everything is
    float64, and y broadcasts against eta[..., 0]. Labels arrive as codes 0, 1, ...

    Example:
        >>> class Logistic(an.Family):
        ...     name, parameters = "logistic", (an.Parameter("mean"),)
        ...
        ...     def log_prob(self, y, eta):
        ...         return -2 * (2 * ((y - eta[..., 0]) / 2).cosh()).log()
        ...
        ...     def cdf(self, y, eta):
        ...         return (y - eta[..., 0]).sigmoid()
    """

    name: ClassVar[str]
    kind: ClassVar[str] = "continuous"  # or "count", "mixed" (a mass at zero and a density), "label", "ordinal"
    support: ClassVar[str] = "finite numbers"  # completes the sentence "This family takes ..."
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # the open interval that holds the density
    needs_trials: ClassVar[bool] = False
    capturable: ClassVar[bool] = True  # whether log_prob is free of host synchronisation
    slow_cdf: ClassVar[bool] = False  # whether a few values of its density cost far less than one of its cdf
    by_axes: ClassVar[bool] = False  # whether a slight variance of over three parameters can be taken one at a time
    mean_follows_spread: ClassVar[bool] = False  # whether it grows faster than any power of that, as a lognormal's does
    swaps_roles: ClassVar[bool] = False  # whether two fits can agree on y yet not on the parameters
    warped: ClassVar[bool] = False  # whether its parameters are on a scale of their own, and not in y's units
    parameters: tuple[Parameter, ...]
    trials: Tensor | None = None
    cures = False  # whether some rows never have the event
    horizon: float | None = None  # where it claims to know y only up to some time, and so has no mean

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(parameter.name for parameter in self.parameters)})"

    @property
    def leading(self) -> int:
        """How many of the first parameters set the centre: 1, or the number of logits."""
        return 1

    @property
    def scales(self) -> list[int]:
        """The parameters that are in the units of the first."""
        return [index for index, item in enumerate(self.parameters) if item.role == "scale"]

    @property
    def located(self) -> bool:
        """Whether y is a location plus a scale times noise, so that a wider scale is a wider interval and no more."""
        return bool(self.scales) and self.bounds[0] == -math.inf and self.parameters[0].link == "identity"

    @property
    def latent(self) -> "Family":
        """The family whose parameters these are. Where that is another, y is `from_latent` of its draw."""
        return self

    @property
    def plain(self) -> "Family":
        """The family of which this is a mixture, with the same `parts` for every row."""
        return self

    def parts(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Their shares, and their eta along a new first dimension."""
        return eta.new_ones(1), eta[None]

    @property
    def multiplies(self) -> bool:
        """Whether adding d to the first parameter multiplies the mean by exp(d)."""
        first = self.parameters[0]
        return first.link == "log" or (first.link == "identity" and self.bounds == (0, math.inf))

    @property
    def heaps(self) -> list[float]:
        """The values that have a mass of their own, where others have a density."""
        return [0.0] if self.kind == "mixed" else []

    @property
    def reach(self) -> tuple[float, float]:
        """The least and the most that y can be, given the settings."""
        return self.bounds

    @property
    def rising(self) -> list[float]:
        """A direction of eta along which the mean runs through its whole range. `monotone=` moves rows along it."""
        return [1.0] + [0.0] * (len(self.parameters) - 1)

    @property
    def never_negative(self) -> bool:
        return self.reach[0] >= 0 or not self.valid(np.array([-1.0]))[0]

    def from_latent(self, u: Tensor) -> Tensor:
        """A function that never falls."""
        return u

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        """The JSON settings that the training responses decide, such as their resolution."""
        return {}

    def rewarped(self, settings: dict[str, Any], weight: Tensor, eta: Tensor) -> dict[str, Any]:
        """For a warped family: the settings for a finished fit, whose rows together are this mixture of etas."""
        return settings

    def configured(self, settings: dict[str, Any]) -> "Family":
        """A copy with these settings. They may come from a stranger's model file, so they are checked."""
        self._expect(settings)
        return copy.copy(self)

    def given(self, trials: Tensor | None) -> Self:
        """The family for rows with these numbers of trials, which broadcast like y."""
        if not self.needs_trials:
            return self
        family = copy.copy(self)
        family.trials = trials
        return family

    def with_offset(self, eta: Tensor, offset: Tensor) -> Tensor:
        return torch.cat([(eta[..., 0] + offset)[..., None], eta[..., 1:]], -1)

    def valid(self, y: np.ndarray) -> np.ndarray:
        """Which finite values lie in the support."""
        if self.kind == "continuous":
            return (y > self.bounds[0]) & (y < self.bounds[1])
        return y >= 0 if self.kind == "mixed" else (y >= 0) & (y == np.floor(y))

    def rules_out(self, y: np.ndarray) -> np.ndarray:
        """Which `valid` values the settings give no probability. A table may hold them, and `log_prob` stays finite."""
        return np.zeros(len(y), dtype=bool)

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(origin, unit), each (p,): a rough, robust, finite fit without covariates, and the size of a large change.

        Methods work on (eta - origin) / unit, so both must follow a change of y's units. `offset` adds to eta[0].
        """
        origin, unit = np.zeros(len(self.parameters)), np.ones(len(self.parameters))
        if self.parameters[0].link == "log":
            origin[0] = log_rate(np.abs(y), weights, offset)
        elif self.parameters[0].link == "logit":
            share = np.average(y, weights=weights)
            origin[0] = log_odds(share, 1 - share, len(y)) - np.average(offset, weights=weights)
        else:
            origin[0], unit[0] = moments(y - offset, weights)
            origin[self.scales] = math.log(unit[0])
        return origin, unit

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        """The log density or mass; differentiable, and free of host synchronisation if `capturable`."""
        raise self._lacks("log_prob(y, eta)", "fitting")

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        """log P(Y > y) if upper, else log P(Y <= y); differentiable once."""
        step = torch.full_like(eta, 1e-5)
        if self.parameters[0].link == "identity" and self.scales:
            step[..., 0] *= eta.detach()[..., self.scales[0]].exp()
        return differenced(lambda point: self._log_tail(y, point, upper), eta, step)

    def log_likelihood(self, y: Tensor, eta: Tensor, censored: Tensor | None = None) -> Tensor:
        """log_prob, but the upper tail where censored is 1 and the lower tail where it is -1.

        With `censored` it synchronises with the host.
        """
        result = self.log_prob(y, eta)
        if censored is not None:
            for side in (1, -1):
                if (censored == side).any():
                    result = torch.where(censored == side, self.log_tail(y, eta, side == 1), result)
        return result

    def log_cause(self, y: Tensor, cause: Tensor, eta: Tensor) -> Tensor:
        """The log chance that an event at y has this cause; 0 where the cause is negative."""
        raise self._lacks("log_cause(y, cause, eta)", "an event= with several causes")

    @property
    def milestones(self) -> list[float]:
        """Times within any horizon. The chances of outliving them rank the rows, whose medians may never come."""
        return [self.horizon * share for share in (0.1, 0.3, 1.0)] if self.horizon else []

    def never(self, eta: Tensor) -> Tensor | None:
        """The chance that y is infinite, if there is any."""
        return None

    def information(self, eta: Tensor) -> Tensor:
        """The Fisher information of one row about eta, of shape (..., rows, p, p)."""
        y, weights = self.outcomes(eta.detach())
        with torch.inference_mode(False), torch.enable_grad():
            copies = eta.detach().expand(*y.shape, -1).clone().requires_grad_()
            (scores,) = torch.autograd.grad(self.log_prob(y.clone(), copies).sum(), copies)
        scores = torch.where(weights[..., None] > 0, scores * weights.sqrt()[..., None], 0.0)
        scores = failures.finite(scores, "scores").movedim(0, -1)
        return scores @ scores.mT

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """(values of y, weights), each (nodes, ..., rows): a quadrature rule for the distribution."""
        first = eta[..., 0]
        if self.kind in ("label", "ordinal"):
            masses = self.probabilities(eta).movedim(-1, 0)
            return in_front(range(len(masses)), first).expand_as(masses), masses
        nodes, shares = hermite(16)
        levels, weights = in_front(special.ndtr(nodes), first), in_front(shares, first)
        if self.kind == "continuous":
            y = self.quantile(levels, eta)
            return y, weights.expand_as(y)
        atoms = in_front(range(16 if self.kind == "count" else 1), first).expand(-1, *first.shape)
        masses = self.log_prob(atoms, eta).exp()
        rest = (1 - masses.sum(0)).clamp(min=0)
        y = self.quantile((1 - rest * levels).clamp(1e-300, 1 - 1e-12), eta)
        return torch.cat([atoms, y]), torch.cat([masses, rest * weights])

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        """The eta whose distribution is exactly that with Normal(0, variance) added to eta[0], where one exists."""
        return None

    @cached_property
    def absorbs(self) -> bool:
        zeros = torch.zeros(len(self.parameters), dtype=torch.float64)
        return self.absorb(zeros, zeros[0]) is not None

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        """Each parameter off the link scale, by name."""
        pairs = zip(self.parameters, eta.unbind(-1), strict=True)
        return {parameter.name: _INVERSE_LINKS[parameter.link](value) for parameter, value in pairs}

    def centre(self, eta: Tensor) -> Tensor:
        """A cheap guess at a typical y, from which the search for a quantile starts."""
        return _INVERSE_LINKS[self.parameters[0].link](eta[..., 0])

    def mean(self, eta: Tensor) -> Tensor:
        if self.parameters[0].role == "mean":
            return self.centre(eta)
        y, weights = self.outcomes(eta)
        return (weights * y).sum(0)

    def rough_mean(self, eta: Tensor) -> Tensor:
        """For averages over very many draws, in which an error of a thousandth is lost."""
        return self.mean(eta)

    def variance(self, eta: Tensor) -> Tensor:
        y, weights = self.outcomes(eta)
        return (weights * (y - self.mean(eta)).square()).sum(0)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(Y <= y), for any finite y. It need not be differentiable."""
        raise self._lacks("cdf(y, eta)", "quantiles, moments, samples, censoring and the Fisher information")

    def cdf_below(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(Y < y)."""
        if self.kind == "continuous":
            return self.cdf(y, eta)
        if self.kind == "mixed":
            return torch.where(y == 0, 0.0, self.cdf(y, eta))
        return self.cdf(y.ceil() - 1, eta)

    def between_heaps(self, eta: Tensor) -> Tensor:
        """(2, ...): for a mixed kind, P(Y <= 0) and the chance of lying below the upper bound."""
        zero, top = torch.zeros_like(eta[..., 0]), self.bounds[1]
        below_top = self.cdf(zero + math.nextafter(top, 0), eta) if top < math.inf else torch.ones_like(zero)
        return torch.stack([self.cdf(zero, eta), below_top])

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(Y > y)."""
        rest = 1 - self.cdf(y, eta)
        return torch.where(rest > 1e-10, rest, 0.0)  # Below this the difference is mostly rounding.

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        """The smallest y with cdf(y) >= q, for 0 < q < 1."""
        shape = torch.broadcast_shapes(q.shape, eta.shape[:-1])
        flat = eta.detach().expand(*shape, -1).reshape(-1, eta.shape[-1])
        trials = None if self.trials is None else self.trials.expand(shape).reshape(-1)

        def evaluate(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            family, y = self.given(None if trials is None else trials[rows]), torch.as_tensor(values, device=eta.device)
            return family.cdf(y, flat[rows]).cpu().numpy(), family.log_prob(y, flat[rows]).exp().cpu().numpy()

        def between() -> np.ndarray:
            return self.between_heaps(flat).cpu().numpy()

        def solve(levels: np.ndarray, guess: np.ndarray) -> np.ndarray:
            return invert(evaluate, levels, guess, self.kind, self.bounds, between)

        return on_host(solve, q.expand(shape).reshape(-1), self.given(trials).centre(flat)).reshape(shape)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        """One draw for each eta."""
        levels = torch.as_tensor(generator.random(eta.shape[:-1]), device=eta.device)
        return self.quantile(levels.clamp(1e-16, 1 - 1e-12), eta)

    def probabilities(self, eta: Tensor) -> Tensor:
        """For labels and ordinal scores: (..., rows, classes)."""
        raise self._lacks("probabilities(eta)", "class probabilities")

    def _log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        tail = self.survival(y, eta) if upper else self.cdf(y, eta)
        far = tail < 1e-280
        return torch.where(far, self._far_tail(y, eta, upper), tail.log()) if far.any() else tail.log()

    def _far_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        """Where a tail underflows, treat its decay as geometric, so that a censored row still pulls on the fit."""
        sign = 1.0 if upper else -1.0
        if self.kind == "count":
            first = y.floor() + 1 if upper else y.floor()
            near, beyond = self.log_prob(first, eta), self.log_prob(first + sign, eta)
            ratio = torch.where(beyond > -math.inf, (beyond - near).exp(), 0.0)  # 0 past the end of the support
            tail = near - torch.log1p(-ratio)
        else:
            with np.errstate(all="ignore"):
                t = on_host(lambda values: to_line(values, self.bounds), y)
                step = 1e-6 * ((t - self.centre(eta)).abs() if math.isinf(self.bounds[0]) else 1.0)
                near, beyond = (self._log_prob_on_line(point, eta) for point in (t, t + sign * step))
            tail = near - ((near - beyond) / step).log()
        return torch.where(tail.isfinite(), tail, -math.inf)  # a tail that does not decay here has no mass left

    def _log_prob_on_line(self, t: Tensor, eta: Tensor) -> Tensor:
        y, stretch = (torch.as_tensor(part, device=t.device) for part in from_line(t.cpu().numpy(), self.bounds))
        return self.log_prob(y, eta) + stretch.log()

    def _expect(self, settings: Any, *names: str, optional: Sequence[str] = ()) -> None:
        if not isinstance(settings, dict) or set(settings) - set(optional) != set(names):
            raise InputError(f"The family {self.name!r} takes the settings {list(names)}, not {settings!r:.80}.")

    def _lacks(self, method: str, purpose: str) -> InputError:
        return InputError(f"The family {self.name!r} does not define {method}, which is needed for {purpose}.")
