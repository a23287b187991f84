"""The response, and the columns that say how it was observed: weights, offset, trials and censoring."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.data.columns import kind_of, numbers, words
from anchornet.data.formula import Term, parse_term
from anchornet.errors import InputError

_EVENT = {"1": 0, "true": 0, "yes": 0, "0": 1, "false": 1, "no": 1}
_CENSORED = {"none": 0, "0": 0, "left": -1, "-1": -1, "right": 1, "1": 1}


@dataclass(frozen=True)
class Outcome:
    """Each field but `classes` is a term of the formula language. `classes` is None for a numeric response."""

    response: str
    classes: list | None = None
    weights: str | None = None
    offset: str | None = None
    trials: str | None = None
    event: str | None = None
    censored: str | None = None

    @property
    def name(self) -> str:
        return parse_term(self.response).name

    @property
    def terms(self) -> list[Term]:
        sources = (self.response, self.weights, self.offset, self.trials, self.event, self.censored)
        return [parse_term(source) for source in sources if source]

    def values(self, frame: pd.DataFrame) -> pd.Series:
        """The response as the user wrote it, typed, with missing values made missing."""
        return self.typed(parse_term(self.response).evaluate(frame))

    def typed(self, values: pd.Series) -> pd.Series:
        """Numbers come as float64, and labels as any other type."""
        if parse_term(self.response).categorical or kind_of(values) != "number":
            return words(values.astype(object) if values.dtype == np.float64 else values)
        return pd.Series(numbers(values), index=values.index, name=values.name)

    def y(self, frame: pd.DataFrame) -> np.ndarray:
        """Numbers, or the positions of labels among the classes; NaN where missing."""
        values = parse_term(self.response).evaluate(frame)
        if self.classes is None:
            return numbers(values)
        codes = labels.codes(words(values), self.classes)
        refuse(self.name, values, codes == -2, "one of the classes seen in training")
        return np.where(codes < 0, np.nan, codes)

    def weight(self, frame: pd.DataFrame) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(frame))
        column = parse_term(self.weights).evaluate(frame)
        weight = numbers(column)
        if np.isnan(weight).any() and set(self.terms[0].columns) <= set(frame.columns):
            weight = np.where(np.isnan(weight) & self.values(frame).isna().to_numpy(), 0.0, weight)
        refuse(column.name, column, ~(np.isfinite(weight) & (weight >= 0)), "a weight of 0 or more")
        return weight

    def exposure(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """The offset and the trials, which predictions need too."""
        found = {}
        if self.offset:
            found["offset"] = complete(self.offset, frame, "a finite offset", np.isfinite)
        if self.trials:
            found["trials"] = complete(
                self.trials, frame, "a whole number of trials", lambda n: (n >= 0) & (n % 1 == 0)
            )
        return found

    def censoring(self, frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray | None:
        """-1, 0 or 1 for left-censored, observed and right-censored. Only `rows` have to say which."""
        source = self.event or self.censored
        if source is None:
            return None
        values, meanings = parse_term(source).evaluate(frame), _EVENT if self.event else _CENSORED
        positions, found = pd.factorize(values)
        codes = np.array([*(meanings.get(labels.key(value).lower(), 9) for value in found), 9], np.int8)[positions]
        refuse(values.name, values, (codes == 9) & rows, "true or false" if self.event else "none, left or right")
        return codes


def complete(source: str, frame: pd.DataFrame, wanted: str, valid: Any) -> np.ndarray:
    column = parse_term(source).evaluate(frame)
    values = numbers(column)
    with np.errstate(invalid="ignore"):
        refuse(column.name, column, ~(np.isfinite(values) & valid(values)), wanted)
    return values


def refuse(name: Any, values: pd.Series, bad: np.ndarray, wanted: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        shown = "a missing value" if pd.isna(values.iloc[row]) else repr(labels.key(values.iloc[row]))
        raise InputError(f"Column {name!r} has {shown} in row {row + 1}, where it needs {wanted}.")
