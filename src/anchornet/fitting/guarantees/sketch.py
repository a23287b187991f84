"""What a fit keeps of its training rows, so that it knows them again."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet.data.batches import Batch, scrambled

HASHES = 2**16  # the lowest so many are kept, which is a random sample that any other table can be cut to as well
RESPONSES = 1_000
UNLIKELY = 1e-4  # the chance below which so many matches are no accident


class Overlap(NamedTuple):
    matches: np.ndarray  # a mask of the rows that equal a training row
    by_chance: bool  # whether ties among independent rows explain so many
    by_copies: bool  # whether the training table's own share of copies does, had the two been split row by row


@dataclass(frozen=True, eq=False)
class Sketch:
    hashes: Tensor  # distinct and increasing
    counts: Tensor  # how many records had each
    responses: Batch  # evenly spaced in y and without their columns, for a predictor that ignores those
    copies: float = 0.0  # the share of the training table's rows that were copies of an earlier one

    @classmethod
    def of(cls, rows: Batch, copies: float) -> "Sketch":
        assert rows.y is not None
        hashes, counts = (torch.from_numpy(own[:HASHES]) for own in np.unique(_hashes(rows), return_counts=True))
        count = min(len(rows), RESPONSES)
        some = rows[rows.y.argsort(stable=True)[((torch.arange(count) + 0.5).double() * len(rows) / count).long()]]
        blind = replace(some, x=some.x[:, :0], group=None, t=None, levels=None, time=None, held=None, unknown=None)
        return cls(hashes, counts, replace(blind, row=torch.arange(count)), copies)

    @property
    def chance(self) -> float:
        """That a new row equals a training row by accident: the share of those that equal another."""
        return float(self.counts[self.counts > 1].sum() / self.counts.sum())

    def overlap(self, rows: Batch) -> Overlap:
        hashes, own, size = _hashes(rows), self.hashes.numpy(), int(self.counts.sum())
        matches, compared = np.isin(hashes, own), hashes[hashes <= own[-1]] if len(own) == HASHES else hashes
        if np.array_equal(np.sort(compared), own.repeat(self.counts.numpy())):
            return Overlap(matches, by_chance=False, by_copies=False)

        def explained_by(share: float) -> bool:
            # The tied rows come in pairs or more, so half of them count as evidence about that share.
            tied, single = share * size / 2, (1 - share) * size / 2
            return bool(
                scipy.stats.betabinom.sf(matches.sum() - 1, len(compared), tied + 0.5, single + 0.5) >= UNLIKELY
            )

        with_twins = min(self.chance + 2 * self.copies, 1.0)  # at most: each copy, and its original
        return Overlap(matches, explained_by(self.chance), explained_by(with_twins))


def _hashes(rows: Batch) -> np.ndarray:
    """Of the encoded values in float32, so that neither a file's spelling nor its last digits matter."""
    found = np.zeros(len(rows), dtype=np.uint64)
    for values in (rows.x, rows.y, rows.group, rows.t, rows.offset, rows.trials, rows.levels, rows.time):
        if values is not None:
            columns = (values[:, None] if values.ndim == 1 else values).float() + 0.0  # and -0 is 0
            for column in columns.numpy().view(np.uint32).T:
                found = scrambled(found + column)
    return found.view(np.int64)
