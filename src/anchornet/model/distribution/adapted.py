"""Intervals that follow their own misses, by adaptive conformal inference. docs/theory/proofs.md has the theorem."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.families import Family
from anchornet.model.distribution.predictive import Predictive

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)  # that each have a width of their own. Any other's is interpolated
WIDEST = math.log(100)  # from this log factor on an interval holds every value, which is what bounds the misses


class Adapted(Predictive):
    """Only `interval` and the ends in `to_frame` differ from the fit's own."""

    widths: list[float]  # the log factor at each of LEVELS

    @classmethod
    def of(cls, plain: Predictive, widths: list[float]) -> Self:
        found = cls.__new__(cls)
        vars(found).update(vars(plain), widths=widths)
        return found

    def __getitem__(self, key: Any) -> "Adapted":
        return self.of(super().__getitem__(key), self.widths)

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper), which lie a factor further from the median than the fit's own do."""
        lower, median, upper = torch.from_numpy(self._quantiles(np.insert(self._tails(level), 1, 0.5, 1))).unbind(1)
        lower, upper = stretched(lower, median, upper, width_at(self.widths, level), self.family, self.trials)
        return lower.numpy(), upper.numpy()

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """With those ends."""
        lower, upper = self.interval(level)
        return super().to_frame(level).assign(lower=lower, upper=upper)


def width_at(widths: list[float], level: float) -> float:
    return float(np.interp(level, LEVELS, widths))


def stretched(
    lower: Tensor, median: Tensor, upper: Tensor, width: float, family: Family, trials: Tensor | None
) -> tuple[Tensor, Tensor]:
    least, most = family.bounds if width >= WIDEST else family.reach
    least = 0.0 if family.kind in ("count", "mixed") else least
    if width >= WIDEST:
        lower, upper = torch.full_like(lower, least), torch.full_like(upper, most)
    else:
        lower, upper = ((end + math.expm1(width) * (end - median)).clamp(least, most) for end in (lower, upper))
    upper = upper if trials is None else upper.minimum(trials)
    return (lower.ceil(), upper.floor()) if family.kind == "count" else (lower, upper)
