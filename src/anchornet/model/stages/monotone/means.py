"""A model's predicted means on a scale without bounds, and the move that gives it other means."""

from dataclasses import dataclass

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
            table, scores = torch.tensor(found.probabilities().to_numpy()), torch.tensor(found.class_scores)
            return _log(table @ (scores - scores[0])) - _log(table @ (scores[-1] - scores))
        mean, (least, most) = torch.from_numpy(found.mean()), family.reach
        if least == -np.inf and family.never_negative:
            least = 0.0
        if least == -np.inf:
            return (mean - self.problem.origin[0]) / self.problem.unit[0]
        if trials is not None:
            return _log(mean) - _log(trials - mean)
        return _log(mean - least) - (_log(most - mean) if most < np.inf else 0.0)

    def move_to(self, target: Tensor, latent: LatentGaussian, rows: Rows, direction: Tensor) -> Tensor:
        """(rows, q): the multiple of a rising `direction` that gives each row its target. By guarded secant steps."""
        gap = self.of(latent, rows) - target
        at, slope = torch.zeros_like(gap), torch.ones_like(gap)
        low, high = at - torch.inf, at + torch.inf
        for _ in range(ROUNDS):
            low, high = torch.where(gap < 0, at, low), torch.where(gap > 0, at, high)
            (active,) = ((gap.abs() > CLOSE) & (high - low > CLOSE)).nonzero(as_tuple=True)
            if not len(active):
                break
            tried = at - (gap / slope).clamp(-LONGEST - at.abs(), LONGEST + at.abs())
            tried = torch.where((tried > low) & (tried < high), tried, (low + high) / 2)[active]
            part = _rows_of(latent, active)
            reached = self.of(part._replace(mean=part.mean + tried[:, None] * direction), rows[active]) - target[active]
            slope[active] = ((reached - gap[active]) / (tried - at[active])).clamp_min(CLOSE)
            at[active], gap[active] = tried, reached
        return at[:, None] * direction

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
