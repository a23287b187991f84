"""A fit's fields with its drift."""

from dataclasses import dataclass, replace

import torch
from numpy import ndarray
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import Field, Fields
from anchornet.methods.drift.residuals import Static
from anchornet.methods.drift.timeline import Drift, Timeline
from anchornet.methods.problem import Problem
from anchornet.runtime import Stream, generator


@dataclass(frozen=True)
class Drifting:
    """In `paths` the drift has only its mean. Its joint draws need all the rows at once: see `Timeline.errors`."""

    posterior: Fields
    timeline: Timeline
    forecasts: bool = True  # or else it serves effects, whose doubts the drift adds to

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    def loosened(self, groups: Tensor) -> "Drifting":
        return replace(self, posterior=self.posterior.loosened(groups))

    def field(self, batch: Batch) -> Field:
        field = self.posterior.field(batch)
        static = Static.of(self.problem, field, batch)
        drift = self.timeline.at(batch, static)
        field, own = self._moved(field, static, drift), torch.diag_embed(self._padded(drift.variance))[None]
        return field._replace(covariance=own if field.covariance is None else own + field.covariance)

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        static = Static.of(self.problem, self.posterior.field(batch), batch)
        field = self._moved(self.posterior.paths(batch, count, seed), static, self.timeline.at(batch, static))
        if not self.forecasts and (root := self.timeline.slope_error) is not None:
            e = torch.randn(count, *root.shape[:2], generator=generator(seed, Stream.DRIFT), dtype=torch.float64)
            field.mean[..., : len(root)] += torch.einsum(
                "ni,kij,ckj->cnk", batch.x[:, : root.shape[1]].double(), root, e
            )
        return field

    def components(self, batch: Batch) -> dict[str, Tensor]:
        found, drift = self.posterior.components(batch), self.timeline.at(batch, Static.at(self.posterior, batch))
        return found | {"reference": found["reference"] + self._padded(drift.mean) + self.timeline.shifts}

    def _moved(self, field: Field, static: Static, drift: Drift) -> Field:
        """A located fit's own doubt about its centre is part of `Static.sd`, so it shrinks with the noise."""
        timeline, (_, mean, covariance, _) = self.timeline, field
        if self.forecasts and self.problem.family.located:
            kept = torch.full_like(timeline.shifts, timeline.noise**0.5 * timeline.near)
            kept[1 : self.problem.p] = 1.0
            mean = static.z + (mean - static.z) * kept
            covariance = None if covariance is None else covariance * kept * kept[:, None]
        return field._replace(mean=mean + self._padded(drift.mean) + timeline.shifts, covariance=covariance)

    def _padded(self, centres: ndarray) -> Tensor:
        values = torch.from_numpy(centres)
        return torch.nn.functional.pad(values, (0, self.problem.q - values.shape[-1]))
