"""The contract of a block: how one term of the formula becomes columns of x."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from anchornet.data.columns import kind_of
from anchornet.errors import Notes
from anchornet.features.blocks.ridge import Target
from anchornet.spec.formula import Term, parse_term
from anchornet.spec.options import Tails

STAND_INS = 32  # the training values that an unknown one is averaged over; their variance is within 4% of a normal's


class Remark(NamedTuple):
    """Something in a new table that the fit has no training for."""

    text: str
    rows: np.ndarray  # a mask


class Encoded(NamedTuple):
    values: np.ndarray  # (rows, columns)
    outside: np.ndarray  # rows with a value unlike any in training
    unknown: np.ndarray  # as Rows.unknown
    remarks: list[Remark]
    levels: np.ndarray | None = None  # as a column of Rows.levels


@dataclass(frozen=True)
class Block(ABC):
    """The model file holds its fields. Its columns have weighted mean zero in training."""

    source: str

    @property
    def term(self) -> Term:
        return parse_term(self.source)

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """One for each of its columns."""

    @property
    def numeric(self) -> list[int]:
        """Those of its columns that measure something, and so may be worth bending."""
        return []

    @abstractmethod
    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """One number for each row: its value, or the position of its level."""

    @abstractmethod
    def encode(self, frame: pd.DataFrame) -> Encoded: ...

    @abstractmethod
    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        """(STAND_INS, columns): what a missing value, or an `unseen` level, might be."""

    def contrasts(self) -> dict[str, np.ndarray]:
        """By name, the changes of its columns that a table of coefficients reports, such as one unit of a number."""
        return {}

    def expanded(self) -> dict[tuple[str, ...], np.ndarray]:
        """The same, by the names of all the contrasts that act together in each."""
        return {(name,): own for name, own in self.contrasts().items()}

    @property
    def baseline(self) -> np.ndarray:
        """Its columns in the row that the intercept is of. By default that row is the average."""
        return np.zeros(len(self.names))

    def public(self) -> Self:
        """Without any name that only a few rows have."""
        return self


class Column(NamedTuple):
    """A term in the training rows, with all that its block may learn from."""

    term: Term
    frame: pd.DataFrame
    weight: np.ndarray
    notes: Notes
    tails: Tails
    pooled: list | None  # all the levels of a column that the method pools, of which a sample may lack some
    targets: Callable[[np.ndarray], list[Target]]  # at these rows, for a block that learns from the response

    @property
    def kind(self) -> str:
        return kind_of_term(self.term, self.frame)


@dataclass(frozen=True)
class TermBlock(Block):
    """A block for one term of the formula, and not for an interaction or the calendar."""

    @classmethod
    @abstractmethod
    def takes(cls, column: Column) -> bool: ...

    @classmethod
    @abstractmethod
    def learn(cls, column: Column) -> Self | None:
        """None for a column that tells nothing."""

    @abstractmethod
    def contrasts(self) -> dict[str, np.ndarray]:
        """A term must have them, or a table of coefficients would leave it out unsaid."""


def typical(values: np.ndarray, weight: np.ndarray) -> list:
    """The middle value of each of STAND_INS equal shares of the rows."""
    return np.quantile(values, (np.arange(STAND_INS) + 0.5) / STAND_INS, weights=weight, method="inverted_cdf").tolist()


def kind_of_term(term: Term, frame: pd.DataFrame) -> str:
    return term.scored or ("category" if term.categorical else kind_of(term.evaluate(frame)))
