"""The stage for `time=`: each row's references as they have drifted by its time."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian
from anchornet.model.model import MARGINALS, Model, Prediction, Query, Stage
from anchornet.model.problem import UNSTORED, Problem
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.runtime import Stream, generator


@dataclass(frozen=True, eq=False)
class Drift(Stage):
    """In draws of the functions it has only its mean. Its own errors are `shared_noise`."""

    title: ClassVar[str] = "drift in time"
    shares_noise: ClassVar[bool] = True

    timeline: Timeline
    forecasts: bool = field(default=True, metadata=UNSTORED)  # or else it serves effects, whose errors it adds to

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found, problem = before.run(rows, query), before.problem
        z, mean, variance = self.at(problem, found.latent if query == MARGINALS else before.latent(rows), rows)
        latent = found.latent if query.components else self._narrowed(problem, found.latent, z)
        latent = latent.moved(_padded(mean, problem.q) + self.timeline.shifts)
        if query.draws is None:
            return found._replace(latent=latent.widened(torch.diag_embed(_padded(variance, problem.q))[None]))
        if not self.forecasts and (root := self.timeline.slope_error) is not None:
            random = generator(query.seed, Stream.DRIFT)
            e = torch.randn(query.draws, *root.shape[:2], generator=random, dtype=torch.float64)
            latent.mean[..., : len(root)] += torch.einsum(
                "ni,kij,ckj->cnk", rows.x[:, : root.shape[1]].double(), root, e
            )
        return found._replace(latent=latent)

    def at(self, problem: Problem, latent: LatentGaussian, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The rows' mean z without the drift; and the drift's means and variances, each (rows, centres)."""
        static = Static.of(problem, latent, rows)
        mean, variance = map(torch.from_numpy, self.timeline.at(rows, static))
        return static.z, mean, variance

    @property
    def level(self) -> Tensor:
        return self.timeline.shifts

    def for_effects(self) -> "Drift":
        return replace(self, forecasts=False)

    def shared_noise(self, before: Model, rows: Rows, count: int, seed: int) -> Tensor:
        return torch.from_numpy(self.timeline.errors(rows, Static.at(before, rows), count, seed))

    def _narrowed(self, problem: Problem, latent: LatentGaussian, z: Tensor) -> LatentGaussian:
        """A located fit's own variance about its centre is part of `Static.sd`, so it shrinks with the noise."""
        if not (self.forecasts and problem.family.located):
            return latent
        kept = torch.full_like(self.timeline.shifts, self.timeline.noise**0.5 * self.timeline.near)
        kept[1 : problem.p] = 1.0
        covariance = None if latent.covariance is None else latent.covariance * kept * kept[:, None]
        return latent._replace(mean=z + (latent.mean - z) * kept, covariance=covariance)


def timeline_in(model: Model) -> Timeline | None:
    drift = model.stage(Drift)
    return drift.timeline if drift else None


def _padded(centres: Tensor, q: int) -> Tensor:
    return torch.nn.functional.pad(centres, (0, q - centres.shape[-1]))
