"""What takes an effect from the variation within pooled levels."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.runtime import lottery


@dataclass(frozen=True, eq=False)
class Within:
    """Each list has a table for each column, with a row for each of its commonest levels."""

    means: list[Tensor]  # (levels, inputs): of x
    shifts: list[Tensor]  # (levels, centres): what undoes the shrinkage of the level's own effect
    sds: list[Tensor]
    t_means: list[Tensor] = field(default_factory=list)  # (levels, varying slopes)

    def centred(self, batch: Rows) -> Rows:
        """A slope's own column cannot be centred, so its means follow as regressors, to the same end (Mundlak 1978)."""
        means = _summed(self.means, batch)
        centred = batch.x[:, : means.shape[1]] - means
        return replace(
            batch, regressors=torch.cat([centred, _summed(self.t_means, batch)], 1) if self.t_means else centred
        )

    def draws(self, batch: Rows, count: int, seed: int) -> Tensor:
        """Of the shifts, which a level's rows share: (count, rows, centres).

        Only the column in `focus` has any. Under a curved link, their noise would flatten other columns' effects.
        """
        assert batch.levels is not None and batch.focus is not None
        centres, columns = self.shifts[0].shape[1], len(self.shifts)
        total = torch.zeros(count, len(batch), centres, dtype=torch.float64)
        for at, (shifts, sds, codes) in enumerate(zip(self.shifts, self.sds, batch.levels.T, strict=True)):
            names = (codes.clamp_min(0) * columns + at).numpy() * count + np.arange(count)[:, None]
            normal = special.ndtri(lottery(names[..., None] * centres + np.arange(centres), seed).clip(1e-16))
            drawn = at_levels(shifts, codes) + at_levels(sds, codes) * torch.from_numpy(normal)
            total += torch.where(batch.focus[:, at, None], drawn, 0.0)
        return total


def _summed(tables: list[Tensor], batch: Rows) -> Tensor:
    assert batch.levels is not None
    return torch.stack([at_levels(table, codes) for table, codes in zip(tables, batch.levels.T, strict=True)]).sum(0)


def at_levels(table: Tensor, codes: Tensor) -> Tensor:
    """Zero for a level that the table lacks."""
    listed = (codes >= 0) & (codes < len(table))
    return torch.where(listed[:, None], table[torch.where(listed, codes, 0)], 0.0)
