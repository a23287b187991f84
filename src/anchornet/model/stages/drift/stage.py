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
from anchornet.model.stages.drift.timeline import Moments, Timeline, padded
from anchornet.model.stages.drift.track import among
from anchornet.runtime import Stream, generator


@dataclass(frozen=True, eq=False)
class Drift(Stage):
    """In draws of the functions it has only its mean. Its own errors are `shared_noise`."""

    title: ClassVar[str] = "drift in time"
    shares_noise: ClassVar[bool] = True

    timeline: Timeline
    forecasts: bool = field(default=True, metadata=UNSTORED)  # or else it serves effects, whose errors it adds to

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found, problem, timeline = before.run(rows, query), before.problem, self.timeline
        marginals = found.latent if query == MARGINALS else before.latent(rows)
        static = Static.of(problem, marginals, rows, located=timeline.is_located(problem))
        drift = self.at(rows, static)
        latent = found.latent if query.components else self._narrowed(problem, found.latent, static.z, rows)
        if query.draws is None:
            tails = self.forecasts and not query.components
            return found._replace(latent=timeline.moved(problem, latent, rows, drift, tails=tails))
        latent = latent.moved(padded(drift.mean, problem.q) + timeline.shifts_at(problem, rows))
        if not self.forecasts and (root := self.timeline.slope_error) is not None:
            random = generator(query.seed, Stream.DRIFT)
            e = torch.randn(query.draws, *root.shape[:2], generator=random, dtype=torch.float64)
            latent.mean[..., : len(root)] += torch.einsum(
                "ni,kij,ckj->cnk", rows.x[:, : root.shape[1]].double(), root, e
            )
        return found._replace(latent=latent)

    def at(self, rows: Rows, static: Static) -> Moments:
        return self.timeline.at(rows, static)

    @property
    def level(self) -> Tensor:
        return self.timeline.shifts

    def for_effects(self) -> "Drift":
        return replace(self, forecasts=False)

    def shared_noise(self, before: Model, rows: Rows, count: int, seed: int) -> Tensor:
        static = Static.at(before, rows, located=self.timeline.is_located(before.problem))
        return self.timeline.errors(before.problem, rows, static, count, seed)

    def _narrowed(self, problem: Problem, latent: LatentGaussian, z: Tensor, rows: Rows) -> LatentGaussian:
        """A located fit's own variance about its centre is part of `Static.sd`, so it shrinks with the noise.

        So does that of the reference of a series whose own level the drift has learnt.
        """
        timeline = self.timeline
        if not (self.forecasts and timeline.is_located(problem)):
            return latent
        centres = torch.tensor([not 0 < at < problem.p for at in range(problem.q)])
        kept = torch.where(centres, timeline.near * timeline.noise(rows).sqrt()[:, None], 1.0)
        covariance = None if latent.covariance is None else latent.row_covariance * kept[:, None] * kept[..., None]
        loading = latent.loading
        if loading is not None and len(own := timeline.finest.own):
            loading = loading * torch.where(among(own, timeline.series(rows)[-1])[1][:, None], kept, 1.0)[..., None]
        return LatentGaussian(latent.weights, z + (latent.mean - z) * kept, covariance, loading)


def timeline_in(model: Model) -> Timeline | None:
    drift = model.stage(Drift)
    return drift.timeline if drift else None
