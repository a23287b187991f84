"""The stage that gives each row the mean that it is to have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import CHUNK_ROWS
from anchornet.model.model import MARGINALS, Model, Prediction, Query, Stage
from anchornet.model.problem import UNSTORED
from anchornet.model.stages.monotone.grid import Grid
from anchornet.model.stages.monotone.means import Means
from anchornet.threads import side_by_side

# Of the scale, from the first knot to the last. It keeps a flat stretch rising, and not at the mercy of rounding.
SLOPE = 1e-4


@dataclass(frozen=True, eq=False)
class Monotone(Stage):
    """Without `anchors`, a row is set on every combination of knots. With them the grids' effects add: each is
    averaged over the anchors, which place the row on the other grids.
    """

    title: ClassVar[str] = "monotone means"
    means: ClassVar[type[Means]] = Means

    grids: list[Grid]
    direction: Tensor  # (q,): along which the mean rises
    anchors: Tensor | None = None  # (anchors, grids): knots
    offset: float = 0.0  # what so few anchors leave out, on average
    ordered: bool = field(default=True, metadata=UNSTORED)  # false only to see what the order itself costs

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        """Every member and every draw of a row moves alike, so its uncertainty is as it was."""
        inside = before.encoder.with_products(self.clamped(rows))
        found, targets = before.run(inside, query), self.targets(before.quick, inside)
        marginals = found.latent if query == MARGINALS else before.latent(inside)
        # A varying slope will multiply the row's own value, not the clamped one, so the move must make up for that.
        move = self.means(before).move_to(targets, marginals, rows, self.direction)
        parts = found.components and found.components | {"additive": found.components["additive"] + move}
        return found._replace(latent=found.latent.moved(move), components=parts, steady=True)

    @property
    def cost(self) -> int:
        knots = [len(grid) for grid in self.grids]
        return math.prod(knots) if self.anchors is None else len(self.anchors) * sum(knots)

    def clamped(self, rows: Rows) -> Rows:
        for grid in self.grids:
            rows = grid.clamped(rows)
        return rows

    def targets(self, model: Model, rows: Rows) -> Tensor:
        if self.anchors is None:
            return self._read(on_knots(self.means(model), rows, self.grids), rows, self.grids)
        anchored, total = [self._anchored(rows, own) for own in self.anchors], torch.tensor(self.offset).double()
        for grid in self.grids:
            curve = torch.stack([on_knots(self.means(model), own, [grid]) for own in anchored]).mean(0)
            level = curve @ grid.shares
            total = total + self._read(curve, rows, [grid]) - level + level / len(self.grids)
        return total

    def _anchored(self, rows: Rows, knots: Tensor) -> Rows:
        for grid, knot in zip(self.grids, knots, strict=True):
            rows = grid.set_on(rows, knot)
        return rows

    def _read(self, found: Tensor, rows: Rows, grids: Sequence[Grid]) -> Tensor:
        for axis, grid in enumerate(grids if self.ordered else (), 1):
            tilt = grid.direction * SLOPE * torch.linspace(-0.5, 0.5, len(grid), dtype=torch.float64)
            found = (grid.ordered(found.movedim(axis, -1)) + tilt).movedim(-1, axis)
        for grid in grids:
            found = torch.einsum("nk...,nk->n...", found, grid.between(grid.values(rows)))
        return found


def on_knots(means: Means, rows: Rows, grids: Sequence[Grid]) -> Tensor:
    """(rows, *knots): each row's mean at every combination of the grids' knots."""
    model, shape = means.model, [len(grid) for grid in grids]

    def at(index: Tensor) -> Tensor:
        row, *knots = map(torch.from_numpy, np.unravel_index(index.numpy(), (max(len(rows), 1), *shape)))
        placed = rows[row]
        for grid, knot in zip(grids, knots, strict=True):
            placed = grid.set_on(placed, knot)
        placed = model.encoder.with_products(placed)
        return means.of(model.latent(placed), placed)

    found = side_by_side(at, torch.arange(len(rows) * math.prod(shape)).split(CHUNK_ROWS))
    return torch.cat(found).view(len(rows), *shape)
