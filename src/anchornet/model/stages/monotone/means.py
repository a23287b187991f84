"""A model's predicted means on a scale without bounds, and the move that gives it other means."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.latent import LatentGaussian, marginals_of
from anchornet.model.model import Model
from anchornet.model.problem import Problem

TINY = 1e-300
CLOSE = 1e-12  # of the scale, and as near as its rounding allows
ROUNDS = 60  # most rows need four
LONGEST = 4.0  # of a step in z before the answer is bracketed


class Search(NamedTuple):
    """For the move at which each row's gap closes, by guarded secant steps."""

    at: Tensor
    gap: Tensor
    slope: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def start(cls, gap: Tensor) -> "Search":
        at = torch.zeros_like(gap)
        return cls(at, gap, at + 1, torch.where(gap < 0, at, -torch.inf), torch.where(gap > 0, at, torch.inf))

    @property
    def is_open(self) -> Tensor:
        return (self.gap.abs() > CLOSE) & (self.high - self.low > CLOSE)

    @property
    def guess(self) -> Tensor:
        tried = self.at - (self.gap / self.slope).clamp(-LONGEST - self.at.abs(), LONGEST + self.at.abs())
        return torch.where((tried > self.low) & (tried < self.high), tried, (self.low + self.high) / 2)

    def after(self, gap: Tensor) -> "Search":
        """Given the gap at its guess."""
        at = self.guess
        slope = ((gap - self.gap) / (at - self.at)).clamp_min(CLOSE)
        return Search(at, gap, slope, torch.where(gap < 0, at, self.low), torch.where(gap > 0, at, self.high))


@dataclass(frozen=True)
class Means:
    """The scale is the mean itself, its logarithm or its log odds, as the response's bounds ask."""

    model: Model

    @property
    def problem(self) -> Problem:
        return self.model.problem

    def of(self, latent: LatentGaussian, rows: Rows) -> Tensor:
        family, marginals = self.problem.family, marginals_of(self.problem, latent, rows)
        trials = None if rows.trials is None else rows.trials.clamp_min(1)
        classes = self.model.encoder.outcome.classes
        found = Predictive(family, marginals, trials=trials, classes=classes, steady=True)
        if classes is not None:
            table, scores = self.average(found), torch.tensor(found.class_scores)
            return _log(table @ (scores - scores[0])) - _log(table @ (scores[-1] - scores))
        mean, (least, most) = self.average(found), family.reach
        if least == -np.inf and family.never_negative:
            least = 0.0
        if least == -np.inf:
            return (mean - self.problem.origin[0]) / self.problem.unit[0]
        if trials is not None:
            return _log(mean) - _log(trials - mean)
        return _log(mean - least) - (_log(most - mean) if most < np.inf else 0.0)

    def average(self, found: Predictive) -> Tensor:
        """Each row's mean, or its classes' probabilities."""
        return torch.tensor(found.mean() if found.classes is None else found.probabilities().to_numpy())

    def move_to(self, target: Tensor, latent: LatentGaussian, rows: Rows, direction: Tensor) -> Tensor:
        """(rows, q): the multiple of a rising `direction` that gives each row its target."""
        search = Search.start(self.of(latent, rows) - target)
        for _ in range(ROUNDS):
            if not len(active := search.is_open.nonzero()[:, 0]):
                break
            part = Search(*(own[active] for own in search))
            moved = _rows_of(latent, active).moved(part.guess[:, None] * direction)
            for whole, own in zip(search, part.after(self.of(moved, rows[active]) - target[active]), strict=True):
                whole[active] = own
        return search.at[:, None] * direction

    def direction(self, latent: LatentGaussian, rows: Rows) -> Tensor | None:
        """The family's rising direction in z, or its opposite if that is the one along which these rows' means rise."""
        rising = torch.tensor(self.problem.family.rising + [0.0] * (self.problem.q - self.problem.p)).double()
        change = (self.of(latent._replace(mean=latent.mean + rising), rows) - self.of(latent, rows)).median()
        return rising * change.sign() if change.abs() > CLOSE else None


def _log(values: Tensor) -> Tensor:
    return values.clamp(TINY, 1 / TINY).log()


def _rows_of(latent: LatentGaussian, rows: Tensor) -> LatentGaussian:
    def some(part: Tensor | None) -> Tensor | None:
        return part if part is None or part.ndim < 3 or part.shape[-3] == 1 else part[..., rows, :, :]

    return LatentGaussian(latent.weights, latent.mean[:, rows], some(latent.covariance), some(latent.loading))
