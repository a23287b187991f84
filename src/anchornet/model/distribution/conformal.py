"""Split conformal prediction on a fit's own cdf. docs/theory/proofs.md has the theorem.

A row's score says how well its y suits its prediction. An interval or a set holds every y that would score as well as
enough of the calibration rows did.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.errors import check_number, warn
from anchornet.families import Family
from anchornet.model.distribution.mixture import Mixture
from anchornet.model.distribution.predictive import Predictive

FAR = 1e-6  # a tail probability. Beyond it a cdf soon rounds to 0 or 1, so the score goes on in y itself
SLACK = 1e-4  # of a threshold. Networks run in float32, and rounding must not put a tied score on the wrong side
WHOLE = 1e-9  # so that 10 * (1 - 0.9) counts as 1
# The levels whose thresholds are kept. Any other level takes the next one up.
KEPT_LEVELS = np.r_[np.arange(5, 50, 5), np.arange(50, 100), 97.5, 99.5, 99.8, 99.9, 99.99, 99.999] / 100


@dataclass(frozen=True, eq=False)
class Ranking:
    """Scores of some calibration rows, from the lowest, and the total weight of the rows that score below the next."""

    scores: Tensor
    totals: Tensor
    refused: float = 0.0  # the chance that honest rows were refused, for which each level makes up

    def __post_init__(self) -> None:
        in_order = all((own[1:] >= own[:-1]).all() for own in (self.scores, self.totals))
        if self.scores.shape != self.totals.shape or not len(self.scores) or not in_order or not 0 <= self.refused < 1:
            raise ValueError("its conformal scores are out of order")

    @classmethod
    def of(cls, scores: np.ndarray, weight: np.ndarray, refused: float = 0.0) -> "Ranking":
        order = scores.argsort(kind="stable")
        return cls(torch.from_numpy(scores[order]), torch.from_numpy(weight[order].cumsum()), refused).thinned()

    @property
    def size(self) -> float:
        return float(self.totals[-1])

    def thinned(self) -> "Ranking":
        """With a few quantiles of the scores in place of one for each row."""
        kept = np.unique([0, *(max(self._place(level), 0) for level in KEPT_LEVELS)])
        return Ranking(self.scores[kept], self.totals[np.r_[kept[1:] - 1, -1]], self.refused)

    def threshold(self, level: float) -> float:
        """A score below which a new row falls with a chance of at most 1 - level."""
        return -math.inf if (at := self._place(level)) < 0 else float(self.scores[at])

    def rows_needed(self, level: float) -> int:
        return math.ceil(1 / ((1 - level) * (1 - self.refused)) - 1 - WHOLE)

    def _place(self, level: float) -> int:
        below = (self.size + 1) * (1 - level) * (1 - self.refused) - 1 + WHOLE  # the new row takes a weight of 1
        return (
            -1
            if below < 0
            else min(int(np.searchsorted(self.totals.numpy(), below, side="right")), len(self.scores) - 1)
        )


class Rankings(NamedTuple):
    """Each list has one for each stratum, or is empty where the response has no intervals or no classes."""

    intervals: list[Ranking]
    sets: list[Ranking]
    stated_support: bool  # whether the user chose the family, and so vouches for the values that it rules out


class Conformal(Predictive):
    """Only `interval`, `label_sets` and the ends in `to_frame` differ from the fit's own."""

    rankings: Rankings
    strata: np.ndarray  # of the rows; negative for one that had no calibration rows

    @classmethod
    def of(cls, plain: Predictive, rankings: Rankings, strata: np.ndarray) -> Self:
        found = cls.__new__(cls)
        vars(found).update(vars(plain), rankings=rankings, strata=strata)
        return found

    def __getitem__(self, key: Any) -> "Conformal":
        return self.of(super().__getitem__(key), self.rankings, self.strata[key].flatten())

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper), which hold y in at least `level` of the rows that are drawn as the calibration rows were."""
        self._need_order("intervals")
        if self.family.kind == "label":  # two numbers. An empty set gives the second as the lower end
            first, second = self.label_sets(level).to_numpy().T
            return self._labels(~first), self._labels(second | ~first)
        least = self._thresholds(self.rankings.intervals, level, "intervals are unbounded")
        ends = self._quantiles(tails(least))
        if self.classes is not None:
            ends[least < FAR] = self._labels(np.array([0, len(self.classes) - 1]))
            return ends[:, 0], ends[:, 1]
        lower, upper, scores = map(torch.tensor, (*ends.T, least))
        lower, upper = widened(
            lower, upper, scores, self.family, self.trials, stated_support=self.rankings.stated_support
        )
        return lower.numpy(), upper.numpy()

    def label_sets(self, level: float = 0.9) -> pd.DataFrame:
        """Whether each class is in each row's set. They hold the true class in at least `level` of such rows."""
        table = self.probabilities()
        least = self._thresholds(self.rankings.sets, level, "sets rule out no class, not even one that training lacked")
        return table.ge(least * (1 - SLACK), axis=0)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """With conformal ends. For classes, in_CLASS says whether that is in the row's set."""
        frame = super().to_frame(level)
        if self.classes is not None:
            return frame.assign(**{f"in_{name}": own.to_numpy() for name, own in self.label_sets(level).items()})
        lower, upper = self.interval(level)
        return frame.assign(lower=lower, upper=upper)

    def _thresholds(self, rankings: list[Ranking], level: float, result: str) -> np.ndarray:
        check_number("level", level, 0, 1)
        found = thresholds(rankings, level)[self.strata.clip(-1)]
        if lacking := int(np.isneginf(found).sum()):
            warn(
                f"For {lacking:,} row(s), the {100 * level:g}% {result}. That level takes at least "
                f"{rankings[0].rows_needed(level):,} calibration rows of their kind, with labels that the fit knows."
            )
        return found


def thresholds(rankings: list[Ranking], level: float) -> np.ndarray:
    """Each stratum's, and then that of a row of none."""
    return np.array([*(own.threshold(level) for own in rankings), -math.inf])


def tails(least: np.ndarray) -> np.ndarray:
    """(rows, 2): the levels of the quantiles between which y scores at least these thresholds, as far as FAR."""
    tail = (least * (1 - SLACK)).clip(FAR, 0.5)
    return np.column_stack([tail, np.where(least > FAR, 1 - tail + FAR * SLACK, 1 - FAR)])


def widened(
    lower: Tensor, upper: Tensor, least: Tensor, family: Family, trials: Tensor | None, *, stated_support: bool
) -> tuple[Tensor, Tensor]:
    """From those quantiles to the interval. It stops at what the family rules out, whatever the training rows were."""
    span = torch.where(upper > lower, upper - lower, 1.0)
    beyond = torch.where(least <= FAR, (SLACK - least.clamp_max(0) * (1 + SLACK)) * span, 0.0)
    bottom = 0.0 if family.kind in ("count", "mixed") else family.bounds[0]
    top = family.bounds[1] if trials is None else trials
    lower, upper = (own.clamp_min(bottom).clamp_max(top) for own in (lower - beyond, upper + beyond))
    if not stated_support:
        lower = torch.where(least == -math.inf, -math.inf, lower)
        upper = torch.where(least == -math.inf, math.inf, upper)
    return (lower.ceil(), upper.floor()) if family.kind == "count" else (lower, upper)


def depths(predictive: Predictive, y: np.ndarray) -> np.ndarray:
    """The score for intervals: the lesser of P(Y <= y) and P(Y >= y). Beyond the FAR quantiles it is minus the distance
    from them, as a share of their span. For classes y is a code, and beyond them there is only the whole range.
    """
    at_most, below = (predictive._cdf(y, cdf) for cdf in (Mixture.cdf, Mixture.cdf_below))  # noqa: SLF001
    found = np.minimum(at_most, 1 - below)
    if predictive.classes is not None:
        return np.where(found > FAR, found, 0.0)
    far = ~(found > FAR) | (y < (-math.inf if predictive.floor is None else predictive.floor))
    ends = predictive[far].quantiles([FAR, 1 - FAR])
    outside = np.maximum(ends[:, 0] - y[far], y[far] - ends[:, 1]) / _span(ends)
    found[far] = np.where(outside <= 0, FAR, -outside)
    return np.where(np.isnan(found) | ~predictive.family.valid(y), -math.inf, found)


def _span(ends: np.ndarray) -> np.ndarray:
    return np.where(ends[:, 1] > ends[:, 0], ends[:, 1] - ends[:, 0], 1.0)
