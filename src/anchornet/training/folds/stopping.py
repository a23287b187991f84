"""Folds as a rule on tensors, by which networks are stopped and calibrated on rows that may only stream by."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.runtime import GOLDEN, Stream, derive_seed

# One member is scored on at most this share of the rows, within these limits. A large table is often one of rare
# events, of which 2,000 rows have too few to stop by.
SCORED_SHARE, SCORED_ROWS = 1 / 32, (2_000, 20_000)
PHASES = 1_000
TIME_BLOCKS = 8  # of rows in time order. The later half of them are held out, as one fold each


def rows_to_score(rows: int) -> float:
    return min(max(SCORED_SHARE * rows, SCORED_ROWS[0]), SCORED_ROWS[1])


def blocks_in_time(time: Tensor) -> Tensor:
    """As `Rows.fold`: 0 for the latest rows, and up from there. The rows of one time stay together."""
    later = len(time) - torch.searchsorted(time.sort().values, time, right=True)
    return later * TIME_BLOCKS // len(time)


def with_validation(training: Rows, validation: Rows) -> Rows:
    """Both, with the validation rows as the one fold that is held out. The others only part the level effects."""
    rows = Rows.concatenate(
        [replace(training, unit=None, unknown=None), replace(validation, row=validation.row + len(training))]
    )
    return replace(
        rows, fold=torch.where(torch.arange(len(rows)) < len(training), -1 - rows.row % (TIME_BLOCKS - 1), 0)
    )


@dataclass(frozen=True)
class Split:
    """Each record gets a ticket in [0, 1) from the golden-ratio sequence. Any run of records has its tickets spread
    evenly, and records are in the order of their response, so every fold is balanced in it.

    Fold k holds the tickets from k * share to (k + 1) * share.
    With a `factor` the tickets go to its groups. The networks then never see a held-out group: half of its rows set
    its reference, and the other half are scored. Rows that have a `Rows.fold` keep it, and then only the first
    `assigned` folds are ever held out.
    """

    share: float
    seed: int
    factor: int | None = None
    assigned: int | None = None

    @property
    def whole_groups(self) -> bool:
        return self.factor is not None

    @property
    def folds(self) -> int:
        return self.assigned or int(1 / self.share + 1e-9)

    def holdout(self, folds: list[int], device: str = "cpu") -> "Holdout":
        phase = derive_seed(self.seed, Stream.FOLDS) % PHASES / PHASES
        return Holdout(self, torch.tensor(folds, device=device)[:, None], phase)


@dataclass(frozen=True)
class Holdout:
    """A split as some members see it. Masks are (members, rows)."""

    split: Split
    folds: Tensor  # (members, 1)
    phase: float

    def _tickets(self, ids: Tensor) -> Tensor:
        return (ids.double() * GOLDEN + self.phase) % 1

    def _fold(self, ids: Tensor) -> Tensor:
        return (self._tickets(ids) / self.split.share).long()

    def fold_of(self, batch: Rows) -> Tensor:
        if batch.fold is not None and self.split.assigned:
            return batch.fold
        factor = self.split.factor
        if factor is not None and batch.group is not None:
            return self._fold(batch.group[..., factor])
        return self._fold(batch.row if batch.unit is None else batch.unit)

    def trains(self, batch: Rows) -> Tensor:
        return self.fold_of(batch) != self.folds

    def scores(self, batch: Rows) -> Tensor:
        held = ~self.trains(batch)
        if not self.split.whole_groups:
            return held
        return held & ((batch.row.double() * math.sqrt(2)) % 1 < 0.5)  # another even sequence, unrelated to the first

    def informs(self, batch: Rows) -> Tensor:
        """The rows that set the references while training runs."""
        return ~self.scores(batch)

    def counted(self, factors: list[range]) -> Tensor:
        """The groups that decide their spread: those that the networks cannot have memorised."""
        held = self._fold(torch.arange(factors[-1].stop, device=self.folds.device)) == self.folds
        for at, groups in enumerate(factors):
            if at != self.split.factor:
                held[:, groups.start : groups.stop] = True
        return held

    def scored_rows(self, source: Source) -> Rows:
        """Each member's own rows, with tensors of shape (members, rows, ...), padded with weight 0."""
        needed = int(rows_to_score(source.rows) / self.split.share) * (2 if self.split.whole_groups else 1)
        rows = source.subset(needed).to(self.folds.device)
        chosen = self.scores(rows)
        order = chosen.argsort(dim=1, descending=True, stable=True)[:, : max(int(chosen.sum(1).max()), 1)]
        return rows[order].weighted(torch.where(chosen.gather(1, order), rows.weight[order], 0.0))
