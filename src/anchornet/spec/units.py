"""Rows that belong together though no role says so: the visits of one patient, or the rows of one fortnight."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from anchornet.data.columns import days, words
from anchornet.spec.formula import column


@dataclass(frozen=True)
class Units:
    columns: list[str]  # whose values a unit's rows share
    days: float | None = None  # for one column of dates, the length of the stretches that are its units

    def of(self, frame: pd.DataFrame) -> np.ndarray:
        """As `Rows.unit`: a number that depends on the values alone, so that a table's pieces agree on it."""
        values = [column(name).evaluate(frame) for name in self.columns]
        if self.days:
            return np.nan_to_num(days(values[0]) // self.days).astype(np.int64)
        text = pd.concat([words(own).astype(str) for own in values], axis=1)
        return (pd.util.hash_pandas_object(text, index=False).to_numpy() >> np.uint64(34)).astype(np.int64)

    def describe(self) -> str:
        names = " and ".join(map(repr, self.columns))
        return f"stretches of {self.days:.3g} days of {names}" if self.days else f"rows that share {names}"
