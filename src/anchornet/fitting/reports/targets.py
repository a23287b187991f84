"""What `of=` can name: one number for each row's distribution."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.errors import InputError, check_number
from anchornet.families import Family
from anchornet.predictive import Predictive

NODES = 32  # of the rule for a restricted mean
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
        times, widths = self._rule(predictive.family)
        return predictive.survival(times) @ widths

    def at(self, family: Family, eta: Tensor) -> Tensor:
        total = torch.zeros((), dtype=eta.dtype)
        for time, width in zip(*self._rule(family), strict=True):
            total = total + width * family.survival(eta.new_tensor(time), eta)
        return total

    def reach(self, predictive: Predictive) -> float:
        return self.time

    def _rule(self, family: Family) -> tuple[np.ndarray, np.ndarray]:
        if family.kind == "count" and self.time <= SUMMED:
            times = np.arange(self.time, dtype=float)
            return times, np.minimum(self.time - times, 1.0)
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        end = min(self.time, family.reach[1])
        return end * (nodes + 1) / 2, end * weights / 2


def resolve(of: Any, classes: list | None) -> Target:
    named = {None: Mean(), "mean": Mean(), "sd": Deviation()}
    found = named.get(of) if isinstance(of, str | None) else of
    if not isinstance(found, Target):
        raise InputError(
            f"of= takes 'mean', 'sd', an.Quantile(level), an.Survival(time) or an.RestrictedMean(time), not {of!r:.60}."
        )
    if classes is not None and found != Mean():
        raise InputError("of= is for a response of numbers. For a class's probability, give label=.")
    return found
