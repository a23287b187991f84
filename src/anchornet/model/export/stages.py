"""The stages whose work changes with the row, with that choice left to the graph. Every other is traced as it is."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.export.mixture import Mixture
from anchornet.model.export.tracing import Values, graph_of, repeat, when
from anchornet.model.latent import LatentGaussian
from anchornet.model.model import Model, Prediction, Query
from anchornet.model.stages import unknowns
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.model.stages.monotone.means import ROUNDS, Means, Search

CLOSE = 1e-8  # of the means' scale. The graph's error function may be too rough to get nearer


def for_graph(model: Model) -> Model:
    own = {unknowns.Unknowns: _Unknowns, Monotone: _Monotone}
    stages = tuple(own[type(stage)](**_fields(stage)) if type(stage) in own else stage for stage in model.stages)
    return replace(_Model(**_fields(model)), stages=stages)


def _fields(value: Any) -> dict[str, Any]:
    return {item.name: getattr(value, item.name) for item in fields(value)}


class _Model(Model):
    @cached_property
    def quick(self) -> Model:
        """A graph has no compiled loops."""
        return self


class _Unknowns(unknowns.Unknowns):
    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found, unknown = before.run(rows, query), rows.unknown
        if unknown is None:
            return found

        def parts(latent: LatentGaussian) -> list[Tensor]:
            return [latent.mean, latent.row_covariance, *([] if latent.loading is None else [latent.loading])]

        def averaged() -> Values:
            filled = unknowns.filled(before.encoder, rows, list(range(len(before.encoder.blocks))))
            pairs = zip(parts(unknowns.averaged(before.run(filled, query).latent)), parts(found.latent), strict=True)
            return [torch.where(unknown.any(1).view(-1, *[1] * (own.ndim - 2)), own, plain) for own, plain in pairs]

        return found._replace(
            latent=LatentGaussian(found.latent.weights, *when(unknown.any(), averaged, lambda: parts(found.latent)))
        )


class _Means(Means):
    def average(self, found: Predictive) -> Tensor:
        mixture = Mixture(found.family, found.marginals, found.trials, steady=found.classes is None)
        return mixture.mean() if found.classes is None else mixture.probabilities()

    def move_to(self, target: Tensor, latent: LatentGaussian, rows: Rows, direction: Tensor) -> Tensor:
        """Of one row."""

        def step(_: Tensor, *state: Tensor) -> tuple[Tensor, Values]:
            search = Search(*state)
            search = search.after(self.of(latent.moved(search.guess[:, None] * direction), rows) - target)
            return (search.is_open & (search.gap.abs() > CLOSE)).any(), search

        start = Search.start(self.of(latent, rows) - target)
        (at,) = when(
            (start.gap.abs() > CLOSE).any(),
            lambda: repeat(graph_of(target), step, start, ROUNDS)[:1],
            lambda: start[:1],
        )
        return at[:, None] * direction


@dataclass(frozen=True, eq=False)
class _Monotone(Monotone):
    means: ClassVar[type[Means]] = _Means
