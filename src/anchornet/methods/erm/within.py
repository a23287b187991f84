"""Effects beside a column whose rare levels are pooled.

Shrinking a level's effect helps predictions, but hands the rest of it to any column that goes with the levels, as a
dose does with the clinic. So effects are taken from what varies within levels, as if each had an indicator.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.data.batches import Batch, lottery
from anchornet.methods.erm.debiasing import SLOPE_PRECISION
from anchornet.methods.neural.sampling_error import MAX_TERMS
from anchornet.methods.problem import Problem

ROUNDS = 20  # of backfitting between columns. One column needs one
MOST_CELLS = 2**22  # levels x inputs, for one column. Rarer levels than those that fit stay as they were predicted


@dataclass(frozen=True, eq=False)
class Within:
    """Each list has a table for each column, with a row for each of its commonest levels."""

    means: list[Tensor]  # (levels, inputs): of x
    shifts: list[Tensor]  # (levels, centres): what undoes the shrinkage of the level's own effect
    sds: list[Tensor]

    @classmethod
    def learn(cls, problem: Problem, z: Tensor, rows: Batch) -> "Within":
        """From the fit's z at its training rows."""
        assert rows.levels is not None
        centres, inputs = problem.family.leading, min(problem.inputs, MAX_TERMS // problem.q)
        sizes = [min(levels, MOST_CELLS // max(inputs, centres)) for levels in problem.levels]
        score = problem.score(z, rows)
        information = (
            problem.information(z, replace(rows, censored=None), score)
            .diagonal(0, -2, -1)[:, :centres]
            .clamp_min(1e-12)
        )
        weight = rows.weight[:, None] * information
        means, _ = _backfit(rows.x[:, :inputs].double(), weight.sum(1, keepdim=True), rows.levels, sizes, prior=1e-12)
        shifts, precisions = _backfit(score[:, :centres] / information, weight, rows.levels, sizes, SLOPE_PRECISION)
        return cls([own.float() for own in means], shifts, [own.rsqrt() for own in precisions])

    def centred(self, batch: Batch) -> Batch:
        assert batch.levels is not None
        means = torch.stack([_at(table, codes) for table, codes in zip(self.means, batch.levels.T, strict=True)]).sum(0)
        return replace(batch, regressors=batch.x[:, : means.shape[1]] - means)

    def draws(self, batch: Batch, count: int, seed: int) -> Tensor:
        """Of the shifts, which a level's rows share: (count, rows, centres).

        Only the column in `focus` has any. Under a curved link, their noise would flatten other columns' effects.
        """
        assert batch.levels is not None and batch.focus is not None
        centres, columns = self.shifts[0].shape[1], len(self.shifts)
        total = torch.zeros(count, len(batch), centres, dtype=torch.float64)
        for at, (shifts, sds, codes) in enumerate(zip(self.shifts, self.sds, batch.levels.T, strict=True)):
            names = (codes.clamp_min(0) * columns + at).numpy() * count + np.arange(count)[:, None]
            normal = special.ndtri(lottery(names[..., None] * centres + np.arange(centres), seed).clip(1e-16))
            drawn = _at(shifts, codes) + _at(sds, codes) * torch.from_numpy(normal)
            total += torch.where(batch.focus[:, at, None], drawn, 0.0)
        return total


def _at(table: Tensor, codes: Tensor) -> Tensor:
    """Zero for a level that the table lacks."""
    listed = (codes >= 0) & (codes < len(table))
    return torch.where(listed[:, None], table[torch.where(listed, codes, 0)], 0.0)


def _backfit(
    values: Tensor, weight: Tensor, levels: Tensor, sizes: list[int], prior: float
) -> tuple[list[Tensor], list[Tensor]]:
    """Each column's effects on the values by weighted ridge regression, and their precisions given the others."""

    def totals(terms: Tensor, codes: Tensor, size: int) -> Tensor:
        listed = (codes >= 0) & (codes < size)
        return terms.new_zeros(size, terms.shape[1]).index_add_(0, codes[listed], terms[listed])

    precisions = [totals(weight, codes, size) + prior for codes, size in zip(levels.T, sizes, strict=True)]
    effects = [values.new_zeros(size, values.shape[1]) for size in sizes]
    for _ in range(ROUNDS if len(sizes) > 1 else 1):
        for own, precision, codes in zip(effects, precisions, levels.T, strict=True):
            values = values + _at(own, codes)
            own[:] = totals(weight * values, codes, len(own)) / precision
            values = values - _at(own, codes)
    return effects, precisions
