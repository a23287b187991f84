"""Which values of a numeric column are outliers. Only a few rows can be."""

from typing import NamedTuple

import numpy as np

HANDFUL = 5  # rows: a value that more share is data, wherever it lies
MANY_VALUES = 10  # from which the values alone show the column's usual range


class Range(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return (self.high - self.low) or 1.0

    def widened(self, widths: float) -> "Range":
        return Range(self.low - widths * self.width, self.high + widths * self.width)

    def joined(self, values: np.ndarray) -> "Range":
        return Range(float(values.min(initial=self.low)), float(values.max(initial=self.high)))

    def excludes(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)


def range_of_values(found: np.ndarray) -> Range:
    """Without the outermost 1% of the distinct values. That gives a range also where most rows share one value."""
    if len(found) > 3:
        trim = max(len(found) // 100, 1)
        return Range(float(found[trim]), float(found[-1 - trim]))
    start = int(np.diff(found).argmin()) if len(found) > 1 else 0  # of three values, the closer two
    return Range(float(found[start]), float(found[start : start + 2][-1]))


def range_of_rows(values: np.ndarray, weight: np.ndarray) -> Range:
    """The range of the values, widened until it leaves out only a few rows at each end."""
    found, counts = np.unique(values, return_counts=True)
    few = min(len(values) // 10, max(3, len(values) // 100))
    share = (few + 0.5) / len(values)
    ends = np.quantile(values, [share, 1 - share], weights=weight, method="inverted_cdf")
    return range_of_values(found).joined(ends).joined(found[counts > HANDFUL])
