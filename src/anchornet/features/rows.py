"""Encoded rows, as tensors. The numbers are float64 and in the user's units, except x and t."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

MISSING_NOW = -1  # marks a value that is missing from a column that had few or no gaps in training


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a prediction is made from."""

    x: Tensor  # (rows, inputs), scaled and centred; float32 unless the inputs are straight
    t: Tensor | None = None  # (rows, varying slopes), scaled
    offset: Tensor | None = None
    trials: Tensor | None = None
    levels: Tensor | None = None  # (rows, pooled columns): the level among those without an indicator, or else -1
    unknown: Tensor | None = None  # (rows, blocks): 0, MISSING_NOW, or a positive name for an unseen level
    raw: Tensor | None = None  # (rows, the encoder's raw columns), as the table has them
    focus: Tensor | None = None  # like `levels`: true for a column whose levels an effect compares
    change: Tensor | None = None  # how an effect has moved x from its own values
    regressors: Tensor | None = None  # stand in for x in the linear term of a sampling error
    drift: Tensor | None = None  # (rows, centres): added to z while a method is fitted


@dataclass(frozen=True, kw_only=True)
class Response:
    """What was observed."""

    weight: Tensor
    y: Tensor | None = None
    censored: Tensor | None = None  # -1 left, 0 observed, 1 right, 2 between y and `upper`
    upper: Tensor | None = None  # y itself in a row that is not censored so
    entry: Tensor | None = None  # the row is there only because y exceeded this; -inf if nothing was needed
    cause: Tensor | None = None  # of the event, where there are several; negative for a row without one


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How the rows belong together."""

    row: Tensor  # the position in the table; in a Source, the number that decides whether the row is held out
    group: Tensor | None = None  # (rows, factors): numbered through all the factors, and on from there if unseen
    time: Tensor | None = None  # 0 at the first training row, and 1 at the last
    unit: Tensor | None = None  # decides in place of `row`, so that the rows of one unit are held out together
    fold: Tensor | None = None  # where the rows' folds are not left to chance
    stratum: Tensor | None = None  # the level of the encoder's `strata`; negative for one without calibration rows


@dataclass(frozen=True, kw_only=True)
class Rows(Inputs, Response, Structure):
    def __len__(self) -> int:
        return self.x.shape[0]

    def __getitem__(self, rows: Any) -> "Rows":
        return self.apply(lambda tensor: tensor[rows])

    @property
    def hides_responses(self) -> bool:
        """Whether censoring or delayed entry keeps y from showing its own distribution."""
        return self.censored is not None and (bool(self.censored.any()) or self.entry is not None)

    def fields(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Rows":
        return Rows(**{name: function(value) for name, value in self.fields().items()})

    def to(self, device: torch.device | str) -> "Rows":
        return self.apply(lambda tensor: tensor.to(device))

    def chunks(self, size: int) -> Iterator["Rows"]:
        """At least one chunk, so that no rows still give results of the right shape."""
        if len(self) <= size:
            return iter([self])
        return (self[start : start + size] for start in range(0, len(self), size))

    def weighted(self, weight: Tensor) -> "Rows":
        return replace(self, weight=weight)

    @staticmethod
    def concatenate(batches: Sequence["Rows"]) -> "Rows":
        return Rows(**{name: torch.cat([batch.fields()[name] for batch in batches]) for name in batches[0].fields()})
