"""The stage for given rows: the references of their groups, by a Gaussian approximation with all else held fixed."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian, times
from anchornet.model.model import Model, Prediction, Query, Stage
from anchornet.runtime import Stream, generator

ENTRIES = 2**22  # of those, gathered for some rows at a time


@dataclass(frozen=True, eq=False)
class Given:
    """Each given group's u becomes mean + root @ u + shared @ e. Each tensor is (members, groups, q, ...)."""

    mean: Tensor
    root: Tensor
    shared: Tensor  # has no terms with one factor


@dataclass(frozen=True, eq=False)
class Heard:
    """What the given rows told of their groups' u, summed by combination of groups. A later update goes on from it."""

    cells: Tensor  # (cells, factors)
    information: Tensor  # (members, cells, q, q): about z
    maps: Tensor  # (members, cells, factors, q, q): from each factor's u to z


@dataclass(frozen=True, eq=False)
class Update(Stage):
    """It comes first, after a predictor that is `loosened` for these groups. u is what a `loading` multiplies."""

    title: ClassVar[str] = "references updated by given rows"

    groups: list[Tensor]  # of each factor, among those rows
    given: Given
    shares: Tensor  # of the members
    heard: Heard

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        if query.draws is not None:
            return Prediction(self._drawn(before.paths(rows, query.draws, query.seed), rows, query.seed))
        size = max(1, ENTRIES // (self.given.shared[:, 0].numel() * len(self.groups) or 1))
        parts = (self._marginals(before.latent(chunk), chunk) for chunk in rows.chunks(size))
        weights, means, covariances, loadings = zip(*parts, strict=True)
        latent = LatentGaussian(weights[0], torch.cat(means, 1), torch.cat(covariances, 1), torch.cat(loadings, 1))
        return Prediction(latent, before.components(rows) if query.components else None)

    def deviations(self) -> tuple[Tensor, Tensor]:
        """On the scale of z, for each of its groups: how far the given rows moved the reference, and its variance."""
        heard, given, places = self.heard, self.given, places_among(self.groups, self.heard.cells)[0].flatten()
        maps = torch.zeros_like(given.root).index_add_(1, places, heard.maps.flatten(1, 2))
        maps = maps / places.bincount()[:, None, None]
        variance = (maps @ torch.cat([given.root, given.shared], -1)).square().sum(-1)
        return torch.tensordot(self.shares, times(maps, given.mean), 1), torch.tensordot(self.shares, variance, 1)

    def _drawn(self, paths: LatentGaussian, rows: Rows, seed: int) -> LatentGaussian:
        """A draw of the functions takes the members' average update, which leaves it a little too uncertain."""
        mean, root, shared = (torch.tensordot(self.shares, own, 1)[None] for own in vars(self.given).values())
        random = generator(seed, Stream.GIVEN_ERROR)
        e = torch.randn(len(paths.mean), 1, shared.shape[-1], generator=random, dtype=torch.float64)
        return self._moved(paths, rows, Given(mean + times(shared, e), root, shared[..., :0]))[0]

    def _marginals(self, latent: LatentGaussian, rows: Rows) -> LatentGaussian:
        latent, shared = self._moved(latent, rows, self.given)
        return latent.widened(shared @ shared.mT)

    def _moved(self, latent: LatentGaussian, batch: Rows, given: Given) -> tuple[LatentGaussian, Tensor]:
        """Also how z moves with e."""
        assert batch.group is not None and latent.loading is not None
        at, known = places_among(self.groups, batch.group)
        loading = loading_by_factor(latent.loading, latent.mean.shape[-1])
        heard = torch.where(known[..., None, None], loading, 0.0)
        mean = latent.mean + times(heard, given.mean[:, at]).sum(2)
        loading = torch.where(known[..., None, None], loading @ given.root[:, at], loading)
        shared = (heard @ given.shared[:, at]).sum(2)
        return latent._replace(mean=mean, loading=loading.movedim(2, 3).flatten(-2)), shared


def places_among(groups: list[Tensor], group: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's groups among the given ones, and whether they are there."""
    starts = itertools.accumulate(map(len, groups[:-1]), initial=0)
    places = [
        start + torch.searchsorted(own, codes.contiguous()).clamp_max(len(own) - 1)
        for start, own, codes in zip(starts, groups, group.T, strict=True)
    ]
    at = torch.stack(places, 1)
    return at, torch.cat(groups)[at] == group


def loading_by_factor(loading: Tensor, q: int) -> Tensor:
    """(members, rows, factors, q, q)"""
    return loading.unflatten(-1, (-1, q)).movedim(3, 2)
