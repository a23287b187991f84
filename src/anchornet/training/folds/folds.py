"""Which records are held out together: dealt at random, by unit or group, or in time order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from anchornet.errors import InputError
from anchornet.runtime import GOLDEN
from anchornet.spec.spec import Spec
from anchornet.spec.units import Units

NEVER = -1  # the fold of a record that is only ever trained on

# Names a column, if the rows with one value of it belong together.
UnitRule = Callable[[Spec, pd.DataFrame], str | None]
UNIT_RULES: list[UnitRule] = []


@dataclass(frozen=True, eq=False)
class Folds:
    fold: np.ndarray  # of each record
    units: np.ndarray | None = None  # of each scored record, numbered from 0, where those are the independent draws
    forwards: bool = False  # whether a fit sees only the folds before the one that it predicts

    @classmethod
    def dealt(cls, records: int, count: int, seed: int, *keys: np.ndarray) -> "Folds":
        """In the order of the keys, each run of `count` records gives one to every fold."""
        random = np.random.default_rng(seed)
        order = np.lexsort([random.random(records), *reversed(keys)])
        runs = random.permuted(np.tile(np.arange(count), (-(-records // count), 1)), axis=1)
        return cls(runs.ravel()[order.argsort()])

    @classmethod
    def of_units(cls, units: np.ndarray, count: int, seed: int) -> "Folds":
        """Whole units, or groups, dealt by their size."""
        units = pd.factorize(units)[0]
        if len(sizes := np.bincount(units)) < count:
            raise InputError(f"{count} folds need at least as many groups with a response, and there are {len(sizes)}.")
        return cls(cls.dealt(len(sizes), count, seed, sizes).fold[units], units)

    @classmethod
    def in_time(cls, time: np.ndarray, count: int) -> "Folds":
        """The later half of the distinct times as that many blocks."""
        distinct, later = np.unique(time), len(np.unique(time)) // 2
        if later < count:
            raise InputError(
                f"{count} folds in time order need {2 * count} different times, and there are {len(distinct)}."
            )
        return cls.after(time, distinct[-later - 1 + -(-np.arange(count) * later // count)])

    @classmethod
    def after(cls, time: np.ndarray, origins: Sequence[float] | np.ndarray) -> "Folds":
        """A block after each origin, up to the next."""
        fold = np.searchsorted(origins, time) - 1
        return cls(fold, fold[fold != NEVER], forwards=True)

    @property
    def scored(self) -> np.ndarray:
        return self.fold != NEVER

    def trains(self, fold: int) -> np.ndarray:
        return self.fold < fold if self.forwards else self.fold != fold

    def spread_over_origins(self) -> np.ndarray:
        """For each record, the fold whose fit predicts it. Going forwards that is any up to its own, evenly: a fit is
        used for longer than one fold, and a flexible one may lose its lead within a few.
        """
        if not self.forwards:
            return self.fold
        order = np.argsort(self.fold, kind="stable").argsort()
        return np.where(self.scored, (order * GOLDEN % 1 * (self.fold + 1)).astype(int), NEVER)


def units_for(spec: Spec, frame: pd.DataFrame) -> Units | None:
    name = next(filter(None, (rule(spec, frame) for rule in UNIT_RULES)), None)
    return Units([name]) if name else spec.units
