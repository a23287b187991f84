"""The references of some groups after more of their rows, by Newton's method with all else held fixed."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.model.latent import times
from anchornet.model.model import Model
from anchornet.model.problem import Problem
from anchornet.model.stages.adaptation import Adaptation
from anchornet.model.stages.balance import Balance
from anchornet.model.stages.coverage import Coverage
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.track import among
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.model.stages.small_sample import SmallSample
from anchornet.model.stages.update import Given, Heard, Update, loading_by_factor, places_among
from anchornet.training.drift.filtering import advanced
from anchornet.training.references.links import shared_terms
from anchornet.training.references.precision import Precision
from anchornet.training.references.statistics import Cells, by_group
from anchornet.training.stages.adaptation import adapted

NEWTON_STEPS = 25  # the second half are halved, which ends a see-saw
LONGEST_STEP = 1.0  # in prior sds
SETTLED = 1e-5
MEMBERS = 32  # at a time
MAX_SHARED = 2**27  # entries, over all members


def updated(model: Model, rows: Rows) -> Model:
    """After these rows too. A drift takes them in, and then only new groups need their references found."""
    drift, placing = model.stage(Drift), rows
    if drift:
        placing = rows[:0] if rows.group is None else rows[(rows.group >= model.problem.groups).any(1)]
    adaptation = model.stage(Adaptation)
    model = before = model.without(Coverage, Adaptation)  # the first was calibrated for the model without these rows
    try:
        if len(placing):
            model = _with_references(model, placing)
        if drift and len(rows):
            rows = replace(rows[rows.fields()["time"].argsort(stable=True)], row=torch.arange(len(rows)))
            timeline, plain = drift.timeline, model.without(Drift, Balance, SmallSample, Monotone)
            static = Static.at(plain, rows, located=timeline.is_located(model.problem))
            later, forecast = advanced(timeline, model.problem, rows, static)
            known = among(timeline.finest.last.series, timeline.series(rows)[-1])[1]
            model, adaptation = model.swapped(Drift(later)), adapted(adaptation, before, rows[known], forecast)
    except torch.linalg.LinAlgError as error:
        raise InputError("The given rows lie too far from the fit to update it. Check their units.") from error
    return model.then(adaptation)


def _with_references(model: Model, rows: Rows) -> Model:
    """With one factor the groups are independent, so those that the rows lack cost nothing."""
    assert rows.group is not None
    earlier, q = model.stage(Update), model.problem.q
    aside = None
    if earlier and len(earlier.groups) == 1:
        again = torch.isin(earlier.groups[0], rows.group)
        earlier, aside = _of_groups(earlier, again), _of_groups(earlier, ~again)
    group = torch.cat([rows.group, earlier.heard.cells]) if earlier else rows.group
    groups = [codes.unique() for codes in group.T]
    named, places = torch.cat(groups), places_among(groups, group)[0]
    ends = itertools.accumulate(map(len, groups), initial=0)
    cells = Cells([range(*pair) for pair in itertools.pairwise(ends)], places)
    members = len(model.predictor.latent(rows[:1]).weights)
    if (entries := members * len(named) * q * shared_terms(cells, q)) > MAX_SHARED:
        raise InputError(
            f"The given rows are in {len(named):,} groups of several factors, and this fit takes about "
            f"{len(named) * MAX_SHARED // entries:,} in all. Give those of fewer groups, or fit again."
        )
    predictor = model.predictor.loosened(torch.cat([named, *(aside.groups if aside else [])]))
    loose = replace(model.without(Update), predictor=predictor)
    free = loose.without(Monotone)
    if drift := free.stage(Drift):  # whose tails would double the members
        free = free.swapped(Drift(replace(drift.timeline, tails=[])))
    latent = free.latent(rows)
    search = _Search(model.problem, cells, replace(rows, group=places[: len(rows)]))
    assert latent.loading is not None
    maps, start = loading_by_factor(latent.loading, q), latent.mean.new_zeros(members, len(named), q)
    information, earlier_maps = maps[:, :0, 0], maps[:, :0]
    if earlier:
        information, earlier_maps = earlier.heard.information, earlier.heard.maps
        start[:, places[len(rows) :]] = earlier.given.mean[:, places_among(earlier.groups, earlier.heard.cells)[0]]
    maps = torch.cat([maps, earlier_maps], 1)
    parts = map(search.run, *(own.split(MEMBERS) for own in (latent.mean, maps, information, start)))
    *given, information = map(torch.cat, zip(*parts, strict=True))
    update = Update(groups, Given(*given), latent.weights, _summed(group, information, maps))
    return replace(loose, stages=(_joined(update, aside) if aside else update, *loose.stages))


def _summed(group: Tensor, information: Tensor, maps: Tensor) -> Heard:
    """Only b and W make a cell's maps differ by row. They are averaged, by each row's information."""
    cells, place = group.unique(dim=0, return_inverse=True)
    weight = information.diagonal(0, -2, -1).sum(-1)[..., None, None, None].clamp_min(1e-300)
    information, maps, weight = (
        by_group(own, place[:, None], len(cells), 1) for own in (information, weight * maps, weight)
    )
    return Heard(cells, information, maps / weight)


def _of_groups(update: Update, chosen: Tensor) -> Update:
    """With one factor, whose cells are its groups."""
    heard, given = update.heard, Given(*(own[:, chosen] for own in vars(update.given).values()))
    cells = heard.cells[chosen]
    return Update(
        [cells[:, 0]], given, update.shares, Heard(cells, heard.information[:, chosen], heard.maps[:, chosen])
    )


def _joined(first: Update, second: Update) -> Update:
    """Of other groups of one factor."""
    parts = ((*vars(own.given).values(), own.heard.information, own.heard.maps) for own in (first, second))
    *given, information, maps = (torch.cat(pair, 1) for pair in zip(*parts, strict=True))
    cells = torch.cat([first.heard.cells, second.heard.cells])
    both = Update([cells[:, 0]], Given(*given), first.shares, Heard(cells, information, maps))
    return _of_groups(both, cells[:, 0].argsort())


class _Search(NamedTuple):
    """Newton's method for u, whose prior is standard normal. A row's `group` is its place among the given groups.

    The `cells` are the rows, and then those of earlier updates. These are Gaussian terms with a fixed information.
    """

    problem: Problem
    cells: Cells
    rows: Rows

    def run(self, start: Tensor, maps: Tensor, earlier: Tensor, before: Tensor) -> tuple[Tensor, ...]:
        """The fields of `Given`, and each cell's information. `before` is the mean of u without these rows."""
        rows, mean, root = self.rows, before, before.new_zeros(*before.shape, self.problem.q)
        own, uncensored = slice(len(rows)), replace(rows, censored=None)
        for step in range(NEWTON_STEPS):
            z = start + times(maps[:, own], mean[:, rows.group]).sum(2)
            score = self._expected_score(z, maps[:, own] @ root[:, rows.group])
            held_back = times(
                earlier, times(maps[:, len(rows) :], (before - mean)[:, self.cells.group[len(rows) :]]).sum(2)
            )
            pulls = times(maps.mT, torch.cat([score * rows.weight[:, None], held_back], 1)[:, :, None])
            # The estimate for censored rows is huge far from the mode, and would stall the search.
            precision = self._precision(torch.cat([self._information(z, uncensored, score), earlier], 1), maps)
            move, root = precision.times(self.cells.from_maps(pulls, 1) + before - mean), precision.independent_root
            longest = move.abs().amax(1, keepdim=True) if precision.links else move.abs()  # linked groups move as one
            mean = mean + move / (longest / LONGEST_STEP).clamp_min(1) * (1.0 if step < NEWTON_STEPS // 2 else 0.5)
            if step and move.abs().max() < SETTLED:
                break
        information = torch.cat([self._information(z, rows, score), earlier], 1)
        if precision.links is None:
            return mean, self._precision(information, maps).root, root[..., :0], information
        errors = [self._precision(*each).errors() for each in zip(information, maps, strict=True)]
        return mean, *map(torch.stack, zip(*errors, strict=True)), information

    def _expected_score(self, z: Tensor, errors: Tensor) -> Tensor:
        """Over two opposite points along each axis of the errors, which are (members, rows, factors, q, q)."""
        axes = errors.movedim(2, 3).flatten(-2).movedim(-1, 0)
        offsets = math.sqrt(len(axes)) * axes
        return self.problem.score(torch.cat([z + offsets, z - offsets]), self.rows).mean(0)

    def _information(self, z: Tensor, rows: Rows, score: Tensor) -> Tensor:
        return (self.problem.information(z, rows, score) * rows.weight[:, None, None]).expand(*z.shape, -1)

    def _precision(self, information: Tensor, maps: Tensor) -> Precision:
        return Precision(self.cells, information, maps.new_ones(maps.shape[-3:-1]), maps=maps)
