"""The mean that each row is to have, and a posterior that is moved to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.fitting.monotone.ladder import Ladder
from anchornet.fitting.monotone.means import Means
from anchornet.methods import Problem, inference
from anchornet.methods.contract import Field, Fields
from anchornet.threads import side_by_side

# Of the scale, from the first rung to the last. It keeps a flat stretch rising, and not at the mercy of rounding.
SLOPE = 1e-4


@dataclass(frozen=True, eq=False)
class Constraint:
    """Without `anchors`, a row is set on every combination of rungs. With them the ladders' effects add: each is
    averaged over the anchors, which place the row on the other ladders.
    """

    ladders: list[Ladder]
    direction: Tensor  # (q,): along which the mean rises
    anchors: Tensor | None = None  # (anchors, ladders): rungs
    offset: float = 0.0  # what so few anchors leave out, on average
    ordered: bool = True  # false only to see what the order itself costs

    @property
    def evaluations(self) -> int:
        """Of the fit, for each row that is predicted."""
        rungs = [len(ladder) for ladder in self.ladders]
        return math.prod(rungs) if self.anchors is None else len(self.anchors) * sum(rungs)

    def clamped(self, rows: Batch) -> Batch:
        for ladder in self.ladders:
            rows = ladder.clamped(rows)
        return rows

    def targets(self, posterior: Fields, means: Means, rows: Batch) -> Tensor:
        if self.anchors is None:
            return self._read(on_rungs(posterior, means, rows, self.ladders), rows, self.ladders)
        anchored, total = [self._anchored(rows, own) for own in self.anchors], torch.tensor(self.offset).double()
        for ladder in self.ladders:
            curve = torch.stack([on_rungs(posterior, means, own, [ladder]) for own in anchored]).mean(0)
            level = curve @ ladder.shares
            total = total + self._read(curve, rows, [ladder]) - level + level / len(self.ladders)
        return total

    def _anchored(self, rows: Batch, rungs: Tensor) -> Batch:
        for ladder, rung in zip(self.ladders, rungs, strict=True):
            rows = ladder.set_on(rows, rung)
        return rows

    def _read(self, found: Tensor, rows: Batch, ladders: Sequence[Ladder]) -> Tensor:
        for axis, ladder in enumerate(ladders if self.ordered else (), 1):
            tilt = ladder.direction * SLOPE * torch.linspace(-0.5, 0.5, len(ladder), dtype=torch.float64)
            found = (ladder.ordered(found.movedim(axis, -1)) + tilt).movedim(-1, axis)
        for ladder in ladders:
            found = torch.einsum("nk...,nk->n...", found, ladder.between(ladder.values(rows)))
        return found


def on_rungs(posterior: Fields, means: Means, rows: Batch, ladders: Sequence[Ladder]) -> Tensor:
    """(rows, *rungs): each row's mean at every combination of the ladders' rungs."""
    shape = [len(ladder) for ladder in ladders]

    def at(index: Tensor) -> Tensor:
        row, *rungs = map(torch.from_numpy, np.unravel_index(index.numpy(), (max(len(rows), 1), *shape)))
        placed = rows[row]
        for ladder, rung in zip(ladders, rungs, strict=True):
            placed = ladder.set_on(placed, rung)
        return means.of(posterior.field(placed), placed)

    found = side_by_side(at, torch.arange(len(rows) * math.prod(shape)).split(inference.ROWS))
    return torch.cat(found).view(len(rows), *shape)


@dataclass(frozen=True)
class Constrained:
    """Every member and every draw of a row moves alike, so the fit's doubt is as it was."""

    posterior: Fields
    quick: Fields  # the same, for the many evaluations on the rungs
    constraint: Constraint
    means: Means

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    def loosened(self, groups: Tensor) -> "Constrained":
        return replace(self, posterior=self.posterior.loosened(groups), quick=self.quick.loosened(groups))

    def field(self, batch: Batch) -> Field:
        rows = self.constraint.clamped(batch)
        field = self.posterior.field(rows)
        return field._replace(mean=field.mean + self._move(field, rows))

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        rows = self.constraint.clamped(batch)
        paths = self.posterior.paths(rows, count, seed)
        return paths._replace(mean=paths.mean + self._move(self.posterior.field(rows), rows))

    def components(self, batch: Batch) -> dict[str, Tensor]:
        rows = self.constraint.clamped(batch)
        found = self.posterior.components(rows)
        return found | {"additive": found["additive"] + self._move(self.posterior.field(rows), rows)}

    def _move(self, field: Field, rows: Batch) -> Tensor:
        targets = self.constraint.targets(self.quick, self.means, rows)
        return self.means.move_to(targets, field, rows, self.constraint.direction)
