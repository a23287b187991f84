"""Whether some rows are a table's own, exactly or rounded. It holds that table's values, so it is never written."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used

from anchornet.data import labels
from anchornet.data.columns import days, numbers, words
from anchornet.data.readings import Reading
from anchornet.runtime import lottery

CELLS, PROBES = 2**23, 2_000  # that are kept of a table; and its rows that show how often they lie close by chance
# In sds of each column: the distance within which rows are equal, and those within which they may differ by rounding.
EXACT, ROUNDED = 1e-6, (0.1, 0.03, 0.01, 1e-3, 1e-4)
DECIMALS = 6  # from which a column is not rounded more than those distances allow for
CROWDED = 0.01  # the share of rows with a neighbour, beyond those with a twin, at which a distance tells nothing
APART = 1e3  # sds: where a gap lies
UNLIKELY = 1e-4  # the chance below which so many matches are no accident


class Overlap(NamedTuple):
    matches: np.ndarray  # a mask of the rows that equal one of the table
    chance: float  # that an independent row does
    by_chance: bool  # whether ties among independent rows explain so many
    by_copies: bool  # whether the table's own share of copies does, had the two been split row by row

    @classmethod
    def of(cls, matches: np.ndarray, compared: int, chance: float, evidence: int, copies: float) -> "Overlap":
        """`chance` is the share of `evidence` rows of the table that equal another. Only `compared` could match."""

        def explained_by(share: float) -> bool:
            # The tied rows come in pairs or more, so half of them count as evidence about that share.
            tied, single = share * evidence / 2, (1 - share) * evidence / 2
            return bool(scipy.stats.betabinom.sf(matches.sum() - 1, compared, tied + 0.5, single + 0.5) >= UNLIKELY)

        with_twins = min(chance + 2 * copies, 1.0)  # at most: each copy, and its original
        return cls(matches, chance, explained_by(chance), explained_by(with_twins))

    @property
    def are_new_draws(self) -> bool:
        return not self.matches.any() or (self.by_chance and self.chance > 0)

    @property
    def is_plain(self) -> bool:
        """Whether nothing but the table's own rows explains them."""
        return not self.are_new_draws and bool(self.matches.all() or not (self.by_chance or self.by_copies))


class Matcher(Protocol):
    def overlap(self, frame: pd.DataFrame) -> Overlap:
        """Every row of the frame has a response."""


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A table's rows as points, whose distance is the largest difference in any column. Labels must be the same."""

    kinds: dict[str, str]  # of each column that is compared, as its `Reading` has it
    values: np.ndarray  # of a random part of a large table
    copies: float  # the share of the table's rows that were copies of an earlier one, and are not among these

    @classmethod
    def of(cls, frame: pd.DataFrame, readings: Mapping[str, Reading], copies: float = 0.0) -> "Neighbours":
        kinds = {name: reading.kind for name, reading in readings.items()}
        if len(frame) > (most := CELLS // len(kinds)):
            frame = frame.iloc[np.random.default_rng(0).choice(len(frame), most, replace=False)]
        return cls(kinds, _values(frame, kinds), copies)

    def overlap(self, frame: pd.DataFrame) -> Overlap:
        """Of rows that are close, if too many are; and else of those that are equal.

        For the first, the table is rounded to the decimals that these rows show.
        """
        values = _values(frame, self.kinds)
        exact = self._within(EXACT, *self._distances(self._search, values))
        if exact.is_plain:
            return exact
        rounded = np.column_stack([*map(_rounded_like, self.values.T, values.T)])
        same = np.array_equal(rounded, self.values, equal_nan=True)
        distances, own = self._distances(self._search if same else self._searching(rounded), values)
        tied = np.mean(own <= EXACT)
        radii = [radius for radius in (*ROUNDED, EXACT) if np.mean(own <= radius) <= tied + CROWDED]
        # The widest also holds rows that are close by chance, so it is narrowed while it loses no more than those.
        least = np.mean(distances <= radii[0]) - 2 * (np.mean(own <= radii[0]) - tied)
        narrowest = max(at for at, radius in enumerate(radii) if np.mean(distances <= radius) >= least)
        close = self._within(radii[max(narrowest - 1, 0)], distances, own)
        return exact if close.by_chance or close.by_copies else close

    def _within(self, radius: float, distances: np.ndarray, own: np.ndarray) -> Overlap:
        return Overlap.of(distances <= radius, len(distances), float(np.mean(own <= radius)), len(own), self.copies)

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's centre and a robust sd."""
        some = np.ma.masked_invalid(self.values[:: -(-len(self.values) // PROBES)])
        centres = np.ma.median(some, 0).filled(0.0)
        sizes = np.abs(some - centres)
        scales = np.where((usual := np.ma.median(sizes, 0).filled(0.0)) > 0, 1.5 * usual, sizes.mean(0).filled(0.0))
        measured = np.array([kind in ("number", "date") for kind in self.kinds.values()])
        return centres, np.where(measured & (scales > 0), scales, 1.0)

    @cached_property
    def _search(self) -> tuple[Any, np.ndarray]:
        return self._searching(self.values)

    def _searching(self, values: np.ndarray) -> tuple[Any, np.ndarray]:
        """A tree of the table's rows, and some of those rows' distances from their own nearest neighbours."""
        tree = scipy.spatial.KDTree(points := self._points(values), balanced_tree=False)
        return tree, _nearest(tree, points[:: -(-len(points) // PROBES)], 2)

    def _distances(self, search: tuple[Any, np.ndarray], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _nearest(search[0], self._points(values), 1), search[1]

    @np.errstate(over="ignore")
    def _points(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - self._scaling[0]) / self._scaling[1], nan=APART, posinf=APART, neginf=-APART)


def _nearest(tree: Any, points: np.ndarray, rank: int) -> np.ndarray:
    return tree.query(points, [rank], p=np.inf, distance_upper_bound=2 * ROUNDED[0])[0][:, 0]


@np.errstate(over="ignore", invalid="ignore")
def _rounded_like(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    shown = (digits for digits in range(DECIMALS) if np.array_equal(others.round(digits), others, equal_nan=True))
    return values if (digits := next(shown, None)) is None else values.round(digits)


def _values(frame: pd.DataFrame, kinds: Mapping[str, str]) -> np.ndarray:
    """A label is a whole number that its value decides."""
    columns = []
    for name, kind in kinds.items():
        if kind in ("number", "date"):
            columns.append((days if kind == "date" else numbers)(frame[name]))
            continue
        positions, found = pd.factorize(words(frame[name]))
        keys = pd.util.hash_array(np.array([*map(labels.value_key, found), labels.MISSING], dtype=object))
        columns.append(np.floor(lottery(keys, 0) * 2**40)[positions])
    return np.column_stack(columns)
