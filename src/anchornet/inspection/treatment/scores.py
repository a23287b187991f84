"""The doubly robust scores of each arm's mean, in a population that the propensities define.

The population weighs a row by its `tilt`, h. An arm's mean there is the sum of its scores over that of `counted`, which
is h with its own first-order error put right (Li, Morgan and Zaslavsky 2018; Kennedy 2022).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anchornet.inspection.treatment.crossfit import Nuisances
from anchornet.inspection.treatment.sample import Sample
from anchornet.model.metrics import Estimate

TARGETS = {"all": "all rows", "treated": "the treated", "overlap": "the rows that could have had any arm"}


@dataclass(frozen=True, eq=False)
class Scores:
    sample: Sample
    nuisances: Nuisances
    target: str

    @cached_property
    def tilt(self) -> np.ndarray:
        propensity = self.nuisances.propensity
        if self.target == "overlap":
            return 1 / (1 / propensity).sum(1)
        return 1 - propensity[:, 0] if self.target == "treated" else np.ones(len(propensity))

    @cached_property
    def balancing(self) -> np.ndarray:
        """The weight that makes each row's arm stand for the population."""
        return self.tilt / (self.nuisances.propensity * self.sample.received).sum(1)

    @cached_property
    def counted(self) -> np.ndarray:
        if self.target == "overlap":
            return self.balancing**2
        return (self.sample.arm > 0).astype(float) if self.target == "treated" else self.tilt

    @cached_property
    def values(self) -> np.ndarray:
        """(entries, arms)"""
        corrections = self.sample.received * (self.balancing * self.nuisances.residual)[:, None]
        return self.counted[:, None] * self.nuisances.means + corrections

    @cached_property
    def observed(self) -> np.ndarray:
        """What each row shows of the quantity, or with censoring a stand-in with the same mean."""
        return (self.nuisances.means * self.sample.received).sum(1) + self.nuisances.residual

    def mean(self, values: np.ndarray, among: np.ndarray | float = 1.0) -> Estimate:
        return self.sample.mean(values * among, self.counted * among)

    def effect(self, arm: int, among: np.ndarray | float = 1.0) -> Estimate:
        return self.mean(self.values[:, arm] - self.values[:, 0], among)

    def log_ratio(self, arm: int) -> Estimate:
        own, base = (self.mean(self.values[:, at]) for at in (arm, 0))
        ratio = own.value / base.value
        return Estimate(np.log(ratio) if ratio > 0 else np.nan, own.influence / own.value - base.influence / base.value)

    def under(self, arms: np.ndarray | None) -> Estimate:
        """The mean response if each entry had that arm, or with None the one that it had."""
        if arms is None:
            return self.mean(self.counted * self.observed)
        return self.mean(self.values[np.arange(len(arms)), arms])

    def gain(self, arms: np.ndarray, over: np.ndarray | None) -> Estimate:
        return self.under(arms).minus(self.under(over))

    def summary(self, estimand: "Estimand", level: float) -> tuple[float, dict[str, float]]:
        """Its value, and its interval and test.

        The scores' variance leaves out the product of the two fits' errors. The sieve takes out the part that it can
        see, and the size of that correction stands for the rest.
        """
        estimate = estimand(self)
        remainder = estimate.value - estimand(self._before_sieve).value
        return estimate.value, self.sample.summary(estimate, level, remainder)

    @cached_property
    def _before_sieve(self) -> "Scores":
        return replace(self, nuisances=self.nuisances.before or self.nuisances)


Estimand = Callable[[Scores], Estimate]
