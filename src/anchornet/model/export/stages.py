"""The stages whose work changes with the row, with that choice left to the graph. Every other is traced as it is."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.export.mixture import Mixture
from anchornet.model.export.tracing import Values, graph_of, repeat, when
from anchornet.model.latent import LatentGaussian, times
from anchornet.model.model import Model, Prediction, Query
from anchornet.model.problem import Problem
from anchornet.model.stages import unknowns
from anchornet.model.stages.drift.process import Process
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.drift.static import noise_sd
from anchornet.model.stages.drift.track import Track
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.model.stages.monotone.means import ROUNDS, Means, Search

CLOSE = 1e-8  # of the means' scale. The graph's error function may be too rough to get nearer


def for_graph(model: Model) -> Model:
    own = {unknowns.Unknowns: _Unknowns, Monotone: _Monotone, Drift: _Drift}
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


class _Drift(Drift):
    def at(self, problem: Problem, latent: LatentGaussian, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """As `Timeline.at`."""
        assert rows.time is not None
        timeline, sd, last = self.timeline, noise_sd(problem, latent, rows), len(self.timeline.units) - 1
        series = [
            torch.zeros(len(rows)).long(),
            *([] if rows.group is None else rows.group[:, timeline.order].unbind(1)),
        ]
        unit, found = torch.where(series[-1] <= last, timeline.units[series[-1].clamp_max(last)], sd), []
        for strand in timeline.strands:
            parts = [
                _state(*pair, rows.time, sd / unit, timeline.far) for pair in zip(strand.tracks, series, strict=True)
            ]
            found.append(torch.stack(parts).sum(0))
        mean, variance = torch.stack(found, -1)
        return latent.centre, unit[:, None] * mean, (timeline.near * unit[:, None]).square() * variance


def _over(process: Process, gaps: Tensor, loading: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    move, noise = (gaps.new_zeros(len(gaps), 3, 3) for _ in range(2))
    process.fill(move, noise, gaps, loading, torch.expm1)
    return move, noise


def _state(track: Track, series: Tensor, time: Tensor, loading: Tensor, far: float) -> Tensor:
    """(2, rows): the mean and the variance of `Track.state`, with what is `gained` widened by the far factor."""
    seen, process = track.observations, track.process
    starts = torch.searchsorted(seen.series, torch.arange(int(seen.series.max()) + 3))
    series, top = series.clamp_max(len(starts) - 2), len(seen) - 1
    first, end = starts[series], starts[series + 1]
    places = first[:, None] + torch.arange(int(starts.diff().max()))
    following = first + ((places < end[:, None]) & (seen.time[places.clamp_max(top)] <= time[:, None])).sum(1)
    known, inside, before, after = (
        following > first,
        following < end,
        (following - 1).clamp_min(0),
        following.clamp_max(top),
    )
    loading = torch.where(inside, seen.loading[after], loading)

    initial = (
        torch.from_numpy(process.initial(np.zeros(())))
        + torch.diag(torch.tensor([0, 0, process.passing]).double()) * loading[:, None, None] ** 2
    )
    move, noise = _over(process, time - torch.where(known, seen.time[before], time.clamp_max(1)), loading)
    mean = times(move, torch.from_numpy(track.filtered.mean)[before] * known[:, None])
    covariance = torch.where(known[:, None, None], torch.from_numpy(track.filtered.covariance)[before], initial)
    early = (inside & ~known)[:, None, None]
    covariance = torch.where(early, initial, move @ covariance @ move.mT + noise)

    move, noise = _over(process, (seen.time[after] - time) * inside)
    pull, (scores, informations) = (
        covariance @ move.mT * inside[:, None, None],
        (torch.from_numpy(own)[after] for own in track.later),
    )
    mean, covariance = mean + times(pull, scores), covariance - pull @ informations @ pull.mT
    variance = (covariance[:, ::2, ::2].sum((1, 2)) + noise[:, 0, 0] * early[:, 0, 0]).clamp_min(0)
    since = torch.where(end > first, seen.time[(end - 1).clamp_min(0)], 1.0)
    gained = _over(process, (time - since).clamp_min(0))[1][:, 0, 0]
    return torch.stack([mean[:, ::2].sum(1), variance + (far**2 - 1) * gained])
