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
from anchornet.model.stages.balance import Balance
from anchornet.model.stages.coverage import Coverage
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.model.stages.small_sample import SmallSample
from anchornet.model.stages.update import Given, Update, loading_by_factor, places_among
from anchornet.training.references.links import shared_terms
from anchornet.training.references.precision import Precision
from anchornet.training.references.statistics import Cells
from anchornet.training.stages.drift.tracks import Adding

NEWTON_STEPS = 25  # the second half are halved, which ends a see-saw
LONGEST_STEP = 1.0  # in prior sds
SETTLED = 1e-7
MEMBERS = 32  # at a time
MAX_SHARED = 2**27  # entries, over all members


def updated(model: Model, rows: Rows) -> Model:
    """After these rows too. A drift takes them in, and then only new groups need their references found."""
    drift, placing = model.stage(Drift), rows
    if drift:
        rows = rows[~drift.timeline.is_observed(rows)]
        placing = rows[:0] if rows.group is None else rows[(rows.group >= model.problem.groups).any(1)]
    model = model.without(Coverage)  # which was calibrated for the model without them
    try:
        if len(placing):
            model = _with_references(model, placing)
        if drift and len(rows):
            static = Static.at(model.without(Drift, Balance, SmallSample, Monotone), rows)
            model = model.swapped(Drift(Adding(drift.timeline, model.problem, rows, static).run()))
    except torch.linalg.LinAlgError as error:
        raise InputError("The given rows lie too far from the fit to update it. Check their units.") from error
    return model


def _with_references(model: Model, rows: Rows) -> Model:
    assert rows.group is not None
    groups = [codes.unique() for codes in rows.group.T]
    named, places = torch.cat(groups), places_among(groups, rows.group)[0]
    ends, q = itertools.accumulate(map(len, groups), initial=0), model.problem.q
    cells = Cells([range(*pair) for pair in itertools.pairwise(ends)], places)
    members = len(model.predictor.latent(rows[:1]).weights)
    if (entries := members * len(named) * q * shared_terms(cells, q)) > MAX_SHARED:
        raise InputError(
            f"The given rows are in {len(named):,} groups of several factors, and this fit takes about "
            f"{len(named) * MAX_SHARED // entries:,} at once. Give those of fewer groups, or fit again."
        )
    loose = replace(model, predictor=model.predictor.loosened(named))
    latent, search = loose.without(Monotone).latent(rows), _Search(model.problem, cells, replace(rows, group=places))
    assert latent.loading is not None
    parts = [*map(search.run, latent.mean.split(MEMBERS), latent.loading.split(MEMBERS))]
    update = Update(groups, Given(*map(torch.cat, zip(*parts, strict=True))), latent.weights)
    return replace(loose, stages=(update, *loose.stages))


class _Search(NamedTuple):
    """Newton's method for u, whose prior is standard normal. A row's `group` is its place among the given groups."""

    problem: Problem
    cells: Cells
    rows: Rows

    def run(self, start: Tensor, loading: Tensor) -> Given:
        rows, q = self.rows, self.problem.q
        maps, uncensored = loading_by_factor(loading, q), replace(rows, censored=None)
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

    def _information(self, z: Tensor, rows: Rows, score: Tensor) -> Tensor:
        return (self.problem.information(z, rows, score) * rows.weight[:, None, None]).expand(*z.shape, -1)

    def _precision(self, information: Tensor, maps: Tensor) -> Precision:
        return Precision(self.cells, information, maps.new_ones(maps.shape[-3:-1]), maps=maps)
