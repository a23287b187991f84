"""One monotone column's knots, and how values at them are put in order and read between them."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.features.rows import Rows


@dataclass(frozen=True, eq=False)
class Grid:
    place: int  # among the columns of `Rows.raw`
    direction: int
    blocks: list[int]  # those of the encoder that read the column
    columns: list[int]  # of x, which those fill
    knots: Tensor  # rising values, which reach beyond those in training
    x: Tensor  # (knots, columns)
    shares: Tensor  # of the training rows near each knot
    slopes: list[int] = field(default_factory=list)  # the columns of t that read the column
    t: Tensor | None = None  # (knots, slopes)

    def __len__(self) -> int:
        return len(self.knots)

    def near(self, levels: Tensor) -> Tensor:
        """The knots nearest these quantiles of the training rows."""
        return torch.searchsorted(self.shares.cumsum(0)[:-1], levels)

    def only(self, kept: list[int]) -> "Grid":
        """Each knot that goes leaves its share to its neighbours."""
        fewer = replace(self, knots=self.knots[kept], x=self.x[kept], t=None if self.t is None else self.t[kept])
        return replace(fewer, shares=self.shares @ fewer.between(self.knots))

    def between(self, values: Tensor) -> Tensor:
        """(values, knots): the weights that interpolate. Beyond the ends nothing changes."""
        values = values.nan_to_num(float(self.knots[0])).clamp(self.knots[0], self.knots[-1])
        passed = ((values[:, None] - self.knots[:-1]) / self.knots.diff()).clamp(0, 1)
        return pad(passed, (1, 0), value=1.0) - pad(passed, (0, 1))

    def set_on(self, rows: Rows, knot: Tensor, moving: Tensor | bool = True) -> Rows:
        """With each row on its knot. A row that lacks the column has no place along it, and stays as it is."""
        moving = ~self.values(rows).isnan() & moving
        x, unknown = rows.x.clone(), None if rows.unknown is None else rows.unknown.clone()
        x[:, self.columns] = torch.where(moving[:, None], self.x[knot].to(x), x[:, self.columns])
        if unknown is not None:
            unknown[:, self.blocks] *= ~moving[:, None]
        if self.t is not None and rows.t is not None:
            t = rows.t.clone()
            t[:, self.slopes] = torch.where(moving[:, None], self.t[knot], t[:, self.slopes])
            rows = replace(rows, t=t)
        return replace(rows, x=x, unknown=unknown)

    def clamped(self, rows: Rows) -> Rows:
        values = self.values(rows)
        above = values > self.knots[-1]
        return self.set_on(rows, above * (len(self) - 1), above | (values < self.knots[0]))

    def values(self, rows: Rows) -> Tensor:
        assert rows.raw is not None
        return rows.raw[:, self.place]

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
