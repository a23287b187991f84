"""What `of=` can name: one number for each row's distribution."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.errors import InputError, check_number, warn
from anchornet.families import Family
from anchornet.families.causes import Causes
from anchornet.model.distribution.arguments import cause_code
from anchornet.model.distribution.predictive import Predictive

# The quantiles at which the panels of a restricted mean end, and the rule within each.
PANELS, GAUSS = (1e-3, 0.2, 0.8, 0.99, 1 - 1e-4, 1 - 1e-7), np.polynomial.legendre.leggauss(5)
SUMMED = 128  # up to this time, the steps of a count's curve are summed one by one


class Target(ABC):
    @abstractmethod
    def title(self, response: str) -> str: ...

    @abstractmethod
    def predicted(self, predictive: Predictive) -> np.ndarray:
        """With the parameters' uncertainty integrated out."""

    @abstractmethod
    def at(self, family: Family, eta: Tensor) -> Tensor:
        """At known parameters."""

    def is_positive(self, family: Family) -> bool:
        return True

    def reach(self, predictive: Predictive) -> float:
        """How far along y the figure reads the distribution, for a typical row."""
        return math.inf


@dataclass(frozen=True)
class Mean(Target):
    def title(self, response: str) -> str:
        return f"mean of {response}"

    def predicted(self, predictive: Predictive) -> np.ndarray:
        return predictive.mean()

    def at(self, family: Family, eta: Tensor) -> Tensor:
        return family.rough_mean(eta)

    def is_positive(self, family: Family) -> bool:
        return family.never_negative


@dataclass(frozen=True)
class Deviation(Target):
    def title(self, response: str) -> str:
        return f"sd of {response}"

    def predicted(self, predictive: Predictive) -> np.ndarray:
        return predictive.std()

    def at(self, family: Family, eta: Tensor) -> Tensor:
        return family.variance(eta).sqrt()


@dataclass(frozen=True)
class Quantile(Target):
    """For `of=`: the value below which this share of a row's responses lie, in the response's units.

    Args:
        level: between 0 and 1. The median is 0.5.

    Example:
        >>> fit.explain(data[:3], of=an.Quantile(0.9)).shape
        (3, 4)
    """

    level: float

    def __post_init__(self) -> None:
        check_number("The level of a Quantile", self.level, 0, 1)

    def title(self, response: str) -> str:
        return f"{self.level:g} quantile of {response}"

    def predicted(self, predictive: Predictive) -> np.ndarray:
        return predictive.quantile(self.level)

    def at(self, family: Family, eta: Tensor) -> Tensor:
        return family.quantile(eta.new_tensor(self.level), eta)

    def is_positive(self, family: Family) -> bool:
        return family.never_negative and 0.0 not in family.heaps and family.kind != "count"

    def reach(self, predictive: Predictive) -> float:
        return float(np.quantile(self.predicted(predictive), 0.75))


@dataclass(frozen=True)
class Survival(Target):
    """For `of=`: the probability that the response exceeds a time.

    Args:
        time: in the response's units, such as 1826 for five years in days.

    Example:
        >>> effects = fit.effects(data, of=an.Survival(5))
    """

    time: float

    def __post_init__(self) -> None:
        check_number("The time of a Survival", self.time, -math.inf)

    def title(self, response: str) -> str:
        return f"probability that {response} exceeds {self.time:g}"

    def predicted(self, predictive: Predictive) -> np.ndarray:
        return predictive.survival(self.time)[:, 0]

    def at(self, family: Family, eta: Tensor) -> Tensor:
        return family.survival(eta.new_tensor(self.time), eta)

    def reach(self, predictive: Predictive) -> float:
        return self.time


@dataclass(frozen=True)
class RestrictedMean(Target):
    """For `of=`: the mean time lived up to a limit, which is the area under the survival curve from 0 to there.

    Args:
        time: the limit, in the response's units.

    Example:
        >>> effects = fit.effects(data, of=an.RestrictedMean(5))
    """

    time: float

    def __post_init__(self) -> None:
        check_number("The time of a RestrictedMean", self.time, 0)

    def title(self, response: str) -> str:
        return f"mean of {response} up to {self.time:g}"

    def predicted(self, predictive: Predictive) -> np.ndarray:
        quantiles = predictive.quantiles(PANELS)
        return self._area(predictive.family, quantiles.T, lambda times: 1 - predictive.cdf(times))

    def at(self, family: Family, eta: Tensor) -> Tensor:
        typical = eta.reshape(-1, *eta.shape[-2:]).median(0).values
        quantiles = np.array([family.quantile(eta.new_tensor(level), typical).numpy() for level in PANELS])
        area = self._area(family, quantiles, lambda times: family.survival(torch.from_numpy(times), eta).numpy())
        return torch.from_numpy(area)

    def reach(self, predictive: Predictive) -> float:
        return self.time

    def _area(self, family: Family, quantiles: np.ndarray, survival: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """By Gauss's rule between each row's own quantiles, (PANELS, rows), however far the limit lies beyond them.

        A tail can span many decades, so the rule is applied to the fourth root of the time.
        """
        ones, start = np.ones(quantiles.shape[1]), 0.0
        total = 0 * survival(0 * ones)
        if family.kind == "count":
            start = min(self.time, SUMMED, quantiles.max(initial=0.0) + 1)
            total = sum((min(start - step, 1.0) * survival(step * ones) for step in np.arange(start)), total)
        edges = np.vstack([start * ones, quantiles.clip(start, self.time), self.time * ones]) ** 0.25
        for low, high in pairwise(edges):
            for node, weight in zip(*GAUSS, strict=True) if (high > low).any() else ():
                root = (high + low + node * (high - low)) / 2
                total = total + 2 * weight * (high - low) * root**3 * survival(root**4)
        return total


@dataclass(frozen=True)
class Incidence(Target):
    """For `of=`: the probability of an event of one cause by a time, where `event` has several.

    Args:
        time: in the response's units.
        cause: one of the values of `event`.

    Example:
        >>> lives = an.fit("z ~ x", data.assign(end=data.index % 3), event="end", method="linear")
        >>> effects = lives.effects(data, of=an.Incidence(2, cause=1))
    """

    time: float
    cause: Any

    def __post_init__(self) -> None:
        check_number("The time of an Incidence", self.time, 0)

    def title(self, response: str) -> str:
        return f"probability of cause {self.cause} by {response} = {self.time:g}"

    def predicted(self, predictive: Predictive) -> np.ndarray:
        return predictive.incidence(self.time, cause=self.cause)[:, 0]

    def at(self, family: Family, eta: Tensor) -> Tensor:
        code = cause_code(self.cause, family)
        assert isinstance(family, Causes)
        return family.incidences(eta.new_tensor([self.time]), eta)[..., code]

    def reach(self, predictive: Predictive) -> float:
        return self.time


def resolve(of: Any, classes: list | None, horizon: float | None = None) -> Target:
    """A family with a `horizon` has no moments."""
    named = {None: Mean(), "mean": Mean(), "sd": Deviation()}
    found = named.get(of) if isinstance(of, str | None) else of
    if not isinstance(found, Target):
        raise InputError(
            "of= takes 'mean', 'sd', an.Quantile(level), an.Survival(time), an.RestrictedMean(time) or "
            f"an.Incidence(time, cause), not {of!r:.60}."
        )
    if classes is not None and found != Mean():
        raise InputError("of= is for a response of numbers. For a class's probability, give label=.")
    if horizon is None or not isinstance(found, Mean | Deviation):
        return found
    advice = "Ask for of=an.Survival(time), an.RestrictedMean(time) or, with several causes, an.Incidence(time, cause)."
    if of is not None:
        raise InputError(f"The {of} depends on what happens after the follow-up, which nothing shows. {advice}")
    warn(f"Nothing shows what happens after the follow-up, so this is of the mean time up to {horizon:g}. {advice}")
    return RestrictedMean(horizon)
