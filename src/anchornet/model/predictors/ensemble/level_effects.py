"""Inputs for a column with many levels: what the training rows of each level said of it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.features.rows import Rows

UNIT = 0.5  # of z: a large effect, which becomes an input of about 1


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """For each column, (levels, features): the effect on each centre, that on the spread, and each centre's sd.

    They are posterior means and sds, on the scale of z.
    """

    tables: list[Tensor]

    @property
    def inputs(self) -> int:
        return sum(table.shape[-1] for table in self.tables)

    def filled(self, batch: Rows, inputs: int, which: Tensor | None = None) -> Rows:
        """With the levels' features after the first `inputs` of x. Stacked tables need `which` one each row takes."""
        assert batch.levels is not None
        columns = [batch.x[:, :inputs]]
        for table, codes in zip(self.tables, batch.levels.T, strict=True):
            found = table[codes] if which is None else table[codes, which]
            columns.append(torch.where(codes[:, None] >= 0, (found / UNIT).asinh(), 0.0).to(batch.x))
        return replace(batch, x=torch.cat(columns, 1))
