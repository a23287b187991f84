"""One monotone column's rungs, and how values at them are put in order and read between them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.data.batches import Batch


@dataclass(frozen=True, eq=False)
class Ladder:
    place: int  # among the columns of `Batch.held`
    direction: int
    inputs: list[int]  # those of the design that read the column
    columns: list[int]  # of x, which those fill
    rungs: Tensor  # rising values, from the least in training to the most
    x: Tensor  # (rungs, columns)
    shares: Tensor  # of the training rows near each rung

    def __len__(self) -> int:
        return len(self.rungs)

    def near(self, levels: Tensor) -> Tensor:
        """The rungs nearest these quantiles of the training rows."""
        return torch.searchsorted(self.shares.cumsum(0)[:-1], levels)

    def only(self, kept: list[int]) -> "Ladder":
        """Each rung that goes leaves its share to its neighbours."""
        fewer = replace(self, rungs=self.rungs[kept], x=self.x[kept])
        return replace(fewer, shares=self.shares @ fewer.between(self.rungs))

    def between(self, values: Tensor) -> Tensor:
        """(values, rungs): the weights that interpolate. Beyond the ends nothing changes."""
        values = values.nan_to_num(float(self.rungs[0])).clamp(self.rungs[0], self.rungs[-1])
        passed = ((values[:, None] - self.rungs[:-1]) / self.rungs.diff()).clamp(0, 1)
        return pad(passed, (1, 0), value=1.0) - pad(passed, (0, 1))

    def set_on(self, rows: Batch, rung: Tensor, moving: Tensor | bool = True) -> Batch:
        """With each row on its rung. A row that lacks the column has no place along it, and stays as it is."""
        moving = ~self.values(rows).isnan() & moving
        x, unknown = rows.x.clone(), None if rows.unknown is None else rows.unknown.clone()
        x[:, self.columns] = torch.where(moving[:, None], self.x[rung].to(x), x[:, self.columns])
        if unknown is not None:
            unknown[:, self.inputs] *= ~moving[:, None]
        return replace(rows, x=x, unknown=unknown)

    def clamped(self, rows: Batch) -> Batch:
        values = self.values(rows)
        above = values > self.rungs[-1]
        return self.set_on(rows, above * (len(self) - 1), above | (values < self.rungs[0]))

    def values(self, rows: Batch) -> Tensor:
        assert rows.held is not None
        return rows.held[:, self.place]

    def ordered(self, means: Tensor) -> Tensor:
        """The nearest values in order along the last axis, by weighted least squares (Robertson and others, 1988).

        Each is a maximum of minima of averages. So it keeps any order that holds along another axis.
        """
        totals = pad((self.direction * means * self.shares).cumsum(-1), (1, 0))
        weights = pad(self.shares.cumsum(0), (1, 0))
        best = torch.full_like(means, -torch.inf)
        for first in range(len(self)):
            averages = (totals[..., first + 1 :] - totals[..., first, None]) / (weights[first + 1 :] - weights[first])
            least = averages.flip(-1).cummin(-1).values.flip(-1)
            best[..., first:] = torch.maximum(best[..., first:], least)
        return self.direction * best
