"""The references of some groups after more of their rows, by a Gaussian approximation with all else held fixed."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.errors import InputError
from anchornet.methods.contract import Field, Fields
from anchornet.methods.problem import Problem
from anchornet.methods.references import Cells, Precision, times
from anchornet.methods.references.links import shared_terms
from anchornet.runtime import Stream, generator

NEWTON_STEPS = 25  # the second half are halved, which ends a see-saw
LONGEST_STEP = 1.0  # in prior sds
SETTLED = 1e-7
MEMBERS = 32  # at a time
MAX_SHARED = 2**27  # entries, over all members
ENTRIES = 2**22  # of those, gathered for some rows at a time


class Given(NamedTuple):
    """Each given group's u becomes mean + root @ u + shared @ e. Each tensor is (members, groups, q, ...)."""

    mean: Tensor
    root: Tensor
    shared: Tensor  # has no terms with one factor


@dataclass(frozen=True, eq=False)
class Update:
    """A posterior after some rows. u is the standard normal that a field's `loading` multiplies."""

    posterior: Fields  # loosened
    groups: list[Tensor]  # of each factor, among those rows
    given: Given
    shares: Tensor  # of the members

    @classmethod
    def of(cls, posterior: Fields, predicting: Fields, rows: Batch) -> "Update":
        """`predicting` is the posterior with whatever else moves the rows' predictions."""
        assert rows.group is not None
        groups = [codes.unique() for codes in rows.group.T]
        named, places = torch.cat(groups), _places(groups, rows.group)[0]
        ends, q = itertools.accumulate(map(len, groups), initial=0), posterior.problem.q
        cells = Cells([range(*pair) for pair in itertools.pairwise(ends)], places)
        members = len(predicting.field(rows[:1]).weights)
        if (entries := members * len(named) * q * shared_terms(cells, q)) > MAX_SHARED:
            raise InputError(
                f"The given rows are in {len(named):,} groups of several factors, and this fit takes about "
                f"{len(named) * MAX_SHARED // entries:,} at once. Give those of fewer groups, or fit again."
            )
        field, search = (
            predicting.loosened(named).field(rows),
            _Search(posterior.problem, cells, replace(rows, group=places)),
        )
        assert field.loading is not None
        parts = [*map(search.run, field.mean.split(MEMBERS), field.loading.split(MEMBERS))]
        return cls(posterior.loosened(named), groups, Given(*map(torch.cat, zip(*parts, strict=True))), field.weights)

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    def loosened(self, groups: Tensor) -> "Update":
        return replace(self, posterior=self.posterior.loosened(torch.cat([*self.groups, groups])))

    def components(self, batch: Batch) -> dict[str, Tensor]:
        """The whole change counts as the reference's."""
        found, mean = self.posterior.components(batch), torch.tensordot(self.shares, self.field(batch).mean, 1)
        return found | {"reference": found["reference"] + mean - sum(found.values())}

    def field(self, batch: Batch) -> Field:
        size = max(1, ENTRIES // (self.given.shared[:, 0].numel() * len(self.groups) or 1))
        weights, means, covariances, loadings = zip(*map(self._field, batch.chunks(size)), strict=True)
        return Field(weights[0], torch.cat(means, 1), torch.cat(covariances, 1), torch.cat(loadings, 1))

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        """A draw of the functions takes the members' average update, which leaves it a little too uncertain."""
        mean, root, shared = (torch.tensordot(self.shares, own, 1)[None] for own in self.given)
        e = torch.randn(count, 1, shared.shape[-1], generator=generator(seed, Stream.GIVEN_ERROR), dtype=torch.float64)
        drawn = Given(mean + times(shared, e), root, shared[..., :0])
        return self._moved(self.posterior.paths(batch, count, seed), batch, drawn)[0]

    def _field(self, batch: Batch) -> Field:
        field, shared = self._moved(self.posterior.field(batch), batch, self.given)
        covariance = shared @ shared.mT
        return field._replace(covariance=covariance if field.covariance is None else covariance + field.covariance)

    def _moved(self, field: Field, batch: Batch, given: Given) -> tuple[Field, Tensor]:
        """Also how z moves with e."""
        assert batch.group is not None and field.loading is not None
        at, known = _places(self.groups, batch.group)
        loading = _by_factor(field.loading, self.problem.q)
        heard = torch.where(known[..., None, None], loading, 0.0)
        mean = field.mean + times(heard, given.mean[:, at]).sum(2)
        loading = torch.where(known[..., None, None], loading @ given.root[:, at], loading)
        return field._replace(mean=mean, loading=loading.movedim(2, 3).flatten(-2)), (heard @ given.shared[:, at]).sum(
            2
        )


def _places(groups: list[Tensor], group: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's groups among the given ones, and whether they are there."""
    starts = itertools.accumulate(map(len, groups[:-1]), initial=0)
    places = [
        start + torch.searchsorted(own, codes.contiguous()).clamp_max(len(own) - 1)
        for start, own, codes in zip(starts, groups, group.T, strict=True)
    ]
    at = torch.stack(places, 1)
    return at, torch.cat(groups)[at] == group


def _by_factor(loading: Tensor, q: int) -> Tensor:
    """(members, rows, factors, q, q)"""
    return loading.unflatten(-1, (-1, q)).movedim(3, 2)


class _Search(NamedTuple):
    """Newton's method for u, whose prior is standard normal. A row's `group` is its place among the given groups."""

    problem: Problem
    cells: Cells
    rows: Batch

    def run(self, start: Tensor, loading: Tensor) -> Given:
        rows, q = self.rows, self.problem.q
        maps, uncensored = _by_factor(loading, q), replace(rows, censored=None)
        mean = start.new_zeros(len(start), self.cells.groups, q)
        root = start.new_zeros(*mean.shape, q)
        for step in range(NEWTON_STEPS):
            z = start + times(maps, mean[:, rows.group]).sum(2)
            score = self._expected_score(z, maps @ root[:, rows.group])
            pulls = times(maps.mT, score[:, :, None]) * rows.weight[:, None, None]
            # The estimate for censored rows is huge far from the mode, and would stall the search.
            precision = self._precision(self._information(z, uncensored, score), maps)
            move, root = precision.times(self.cells.from_maps(pulls, 1) - mean), precision.independent_root
            longest = move.abs().amax(1, keepdim=True) if precision.links else move.abs()  # linked groups move as one
            mean = mean + move / (longest / LONGEST_STEP).clamp_min(1) * (1.0 if step < NEWTON_STEPS // 2 else 0.5)
            if step and move.abs().max() < SETTLED:
                break
        information = self._information(z, rows, score)
        if precision.links is None:
            return Given(mean, self._precision(information, maps).root, root[..., :0])
        errors = [self._precision(*own).errors() for own in zip(information, maps, strict=True)]
        return Given(mean, *map(torch.stack, zip(*errors, strict=True)))

    def _expected_score(self, z: Tensor, errors: Tensor) -> Tensor:
        """Over two opposite points along each axis of the errors, which are (members, rows, factors, q, q)."""
        axes = errors.movedim(2, 3).flatten(-2).movedim(-1, 0)
        offsets = math.sqrt(len(axes)) * axes
        return self.problem.score(torch.cat([z + offsets, z - offsets]), self.rows).mean(0)

    def _information(self, z: Tensor, rows: Batch, score: Tensor) -> Tensor:
        return (self.problem.information(z, rows, score) * rows.weight[:, None, None]).expand(*z.shape, -1)

    def _precision(self, information: Tensor, maps: Tensor) -> Precision:
        return Precision(self.cells, information, maps.new_ones(maps.shape[-3:-1]), maps=maps)
