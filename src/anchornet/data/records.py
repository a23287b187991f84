"""A table's records: its rows in an order that their values decide, with the copies of a row counted as one.

Everything that holds rows out works on records. So a copy never tests a fit that was trained on its twin, and
shuffling or repeating a table changes no split.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from anchornet.data import labels
from anchornet.data.columns import days, numbers, words
from anchornet.runtime import scrambled

CHANCE = 0.01  # a row's repeats are copies if chance would give it fewer twins than this
COARSE = 30  # values: any of so few can repeat by chance, however they are spaced
HEAP = 10  # times as common as a column's usual value: a heap, such as a cost of zero
REPLICATED = 0.1  # if this share of the repeated covariates have several responses, covariates repeat by design
FEWEST_PATTERNS = 20  # whose counts must share a factor to show that the whole table was repeated


class Column(NamedTuple):
    ranks: np.ndarray  # of each row's value among the distinct ones
    grain: float  # the smallest gap between two values over their range; 1 for labels

    @classmethod
    def of(cls, values: pd.Series) -> "Column":
        if types.is_numeric_dtype(values) or types.is_timedelta64_dtype(values):
            return cls._of_numbers(numbers(values))
        if types.is_datetime64_any_dtype(values):
            return cls._of_numbers(days(values))
        positions, found = pd.factorize(words(values))
        keys = np.array([*map(labels.key, found), labels.MISSING], dtype=object)
        return cls(np.unique(keys, return_inverse=True)[1][positions], 1.0)

    @classmethod
    def _of_numbers(cls, values: np.ndarray) -> "Column":
        found, ranks = np.unique(values, return_inverse=True)
        gaps = np.diff(found[np.isfinite(found)] / 2)  # halved, so that no gap overflows
        return cls(ranks, float(gaps.min() / gaps.sum()) if len(gaps) >= COARSE else 1.0)

    def chances(self, first: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For each pattern, the chance that another row has its value here. `first` is a row of each pattern.

        That is the value's share of the rows. But a value that only this pattern has owes its share to the very
        repeats in question, so its chance is taken from the column's grain.
        """
        ranks = self.ranks[first]
        totals = np.bincount(ranks, counts)
        shares = totals[ranks] / counts.sum()
        private = (totals[ranks] == counts) & (counts <= HEAP * np.median(totals[totals > 0]))
        return np.where(private, np.minimum(shares, self.grain), shares)


@dataclass(frozen=True, eq=False)
class Records:
    table: pd.DataFrame  # every row, in the user's order
    record: np.ndarray  # the number of each row's record. Numbers rise with the response, so folds are balanced in it
    weight: np.ndarray  # of each record: the sum over its copies
    tied: float  # the share of rows that equal an earlier one by chance, and so are records of their own
    coarse: bool  # whether most rows could recur by chance, as in a table of counts

    @classmethod
    def of(cls, table: pd.DataFrame, response: pd.Series, others: Sequence[str], weight: np.ndarray) -> "Records":
        """Rows are alike where they agree in the response and in the columns `others`."""
        y, columns = Column.of(response), [Column.of(table[name]) for name in others]
        cell = np.zeros(len(table), dtype=np.uint64)  # a pseudo-random name for each row's covariates
        for column in columns:
            cell = scrambled(cell + column.ranks.astype(np.uint64))
        order = np.lexsort([weight, cell, y.ranks])
        starts = np.flatnonzero(np.r_[True, (np.diff(cell[order]) != 0) | (np.diff(y.ranks[order]) != 0)])
        counts = np.diff(np.r_[starts, len(table)])
        repeats = int(np.gcd.reduce(counts)) if len(counts) >= FEWEST_PATTERNS else 1
        by_chance = _expected_twins(y, columns, cell, order[starts], counts // repeats) >= CHANCE
        sizes = np.repeat(np.where(by_chance, repeats, counts), np.where(by_chance, counts // repeats, 1))
        record = np.empty(len(table), dtype=np.int64)
        record[order] = np.repeat(np.arange(len(sizes)), sizes)
        return cls(
            table=table,
            record=record,
            weight=np.bincount(record[order], weight[order]),
            tied=1 - len(counts) / len(sizes),
            coarse=bool(by_chance.mean() > 0.5),
        )

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def copies(self) -> int:
        return len(self.table) - len(self)

    @cached_property
    def first(self) -> np.ndarray:
        """The position in the table of each record's first row."""
        return np.unique(self.record, return_index=True)[1]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """One row for each record."""
        return self.table.iloc[self.first]

    def rows_of(self, chosen: np.ndarray) -> pd.DataFrame:
        """All the rows of the records in a mask."""
        return self.table[chosen[self.record]]

    def only(self, chosen: np.ndarray) -> "Records":
        """The records in a mask."""
        renumbered = np.cumsum(chosen) - 1
        record = renumbered[self.record[chosen[self.record]]]
        return Records(self.rows_of(chosen), record, self.weight[chosen], self.tied, self.coarse)

    def describe_copies(self) -> str:
        return f"{self.copies:,} of the {len(self.table):,} rows are copies of another row"


def _expected_twins(
    y: Column, columns: Sequence[Column], cell: np.ndarray, first: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """For each pattern of values, how many rows would share it if all rows were independent."""
    cells = np.unique(cell[first], return_inverse=True)[1]
    rows_in_cell, responses_in_cell = np.bincount(cells, counts), np.bincount(cells)
    repeated = rows_in_cell > 1
    if repeated.any() and (responses_in_cell[repeated] > 1).mean() >= REPLICATED:
        return rows_in_cell[cells] * y.chances(first, counts)
    twins = counts.sum() * y.chances(first, counts)
    for column in columns:
        twins *= column.chances(first, counts)
    return twins
