"""A censored row's residual from its survival curve, weighted by its chance of still being followed.

It has mean zero if the curve is right, and makes up the curve's error if that chance is (Robins and Rotnitzky 1992).
"""

from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used

from anchornet import families
from anchornet.errors import InputError
from anchornet.inspection.treatment.sample import FEWEST_DRAWS, Sample

TIMES = 100  # steps, over which the integrals are summed
FAMILY, CONSTANT = families.resolve("weibull"), ("shape",)  # proportional hazards, which only rank the rows
LEAST = 0.02  # a chance of being followed, below which no row weighs more


class Staying(NamedTuple):
    """Cox's model of censoring. Its baseline is free, since studies often end at set times."""

    times: np.ndarray
    baseline: np.ndarray  # the hazard run up before each of those, and then after the last
    factor: np.ndarray  # of each row

    def before(self, time: np.ndarray) -> np.ndarray:
        """The chance of being followed up to each of a row's times, (rows, times)."""
        return np.exp(-self.factor[:, None] * self.baseline[self.times.searchsorted(time)]).clip(LEAST)

    @classmethod
    def learn(cls, y: np.ndarray, lost: np.ndarray, risk: np.ndarray, weight: np.ndarray) -> "Staying":
        """The partial likelihood says how far the held-out `risk` is to be believed."""
        times, risk = np.unique(y[lost]), risk - risk.mean()
        # An event at the time of a censoring comes first, so that row is no longer at risk of it.
        reached = np.where(lost, times.searchsorted(y, "right"), times.searchsorted(y))
        losses = np.bincount(reached, weight * lost, len(times) + 1)[1:]

        def at_risk(slope: float) -> np.ndarray:
            return np.bincount(reached, weight * np.exp(slope * risk), len(times) + 1)[::-1].cumsum()[::-1][1:]

        def deviance(slope: float) -> float:
            return losses @ np.log(at_risk(slope)) - slope * (weight * lost) @ risk

        slope = scipy.optimize.minimize_scalar(deviance, bounds=(0, 3), method="bounded").x
        # Kalbfleisch and Prentice's step, which without a risk is Kaplan and Meier's even where many are lost at once.
        factor = np.exp(slope * risk)
        of_lost = np.bincount(reached, weight * lost * factor, len(times) + 1)[1:]
        steps = -np.log1p(-(of_lost / at_risk(slope)).clip(max=1 - 1e-12)) * losses / of_lost
        return cls(times, np.r_[0, steps.cumsum()], factor)


def times(end: float) -> np.ndarray:
    return np.linspace(0, end, TIMES + 1)


def check_follow_up(sample: Sample, y: np.ndarray, ended: np.ndarray, end: float) -> None:
    for at, arm in enumerate(sample.arms):
        own = sample.arm == at
        if not ended[own & (y < end)].all() and (count := sample.count(own & (y >= end))) < FEWEST_DRAWS / 2:
            usable = np.sort(y[own])[-FEWEST_DRAWS // 2 :][0]
            raise InputError(
                f"In the arm {arm!r}, {count:g} were followed to {end:g}. Ask about an earlier time, up to {usable:g}."
            )


def residuals(grid: np.ndarray, curves: np.ndarray, y: np.ndarray, ended: np.ndarray, staying: Staying) -> np.ndarray:
    """(rows, times), from each row's survival curve S at those times.

    With G for staying, it is S(t) times the integral of d(1/S) / G while the row lasts, less 1 / (S G) at its event.
    """
    inverse = 1 / curves.clip(1e-12)
    lived = ((y[:, None] - grid[:-1]) / np.diff(grid)).clip(0, 1)  # of each step
    rises = lived * np.diff(inverse)
    run_up = np.pad((rises / staying.before(grid[:-1] + lived * np.diff(grid) / 2)).cumsum(1), ((0, 0), (1, 0)))
    at_event = (inverse[:, :1] + rises.sum(1, keepdims=True)) / staying.before(y[:, None])
    return (inverse[:, :1] - 1 + run_up - (ended[:, None] & (y[:, None] <= grid)) * at_event) / inverse
