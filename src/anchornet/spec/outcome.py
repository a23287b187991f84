"""The response, and the columns that say how it was observed: weights, offset, trials and censoring."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import intervals, labels
from anchornet.data.columns import Text, is_text, kind_of, numbers, words
from anchornet.data.readings import no_column
from anchornet.errors import InputError
from anchornet.spec.formula import Term, parse_term


@dataclass(frozen=True)
class Outcome:
    """The response and its roles are terms of the formula language. `classes` is None for a numeric response."""

    response: str
    classes: list | None = None
    weights: str | None = None
    offset: str | None = None
    trials: str | None = None
    event: str | None = None
    censored: str | None = None
    weight_unit: float = 1.0  # the weight that counts as one row
    # Censored beyond one of these ends of the family's support, a row has likelihood 1, and so has no weight.
    floor: float | None = None
    ceiling: float | None = None
    upper: str | None = None
    entry: str | None = None
    causes: list | None = None  # the values of `event` that mean one, where those are not just true

    @property
    def name(self) -> str:
        return parse_term(self.response).name

    @property
    def terms(self) -> list[Term]:
        sources = (self.response, self.weights, self.offset, self.trials, self.event, self.censored)
        return [parse_term(source) for source in (*sources, self.upper, self.entry) if source]

    @property
    def censors(self) -> bool:
        """Whether some rows may show their y only in part."""
        return bool(self.event or self.censored or self.upper or self.entry)

    def values(self, frame: pd.DataFrame, *, as_label: bool = False) -> pd.Series:
        """The response as the user wrote it, typed, with missing values made missing."""
        values = self.typed(parse_term(self.response).evaluate(frame), as_label=as_label)
        return pd.Series(self.y(frame), values.index, name=values.name) if self.upper else values

    def typed(self, values: pd.Series, *, as_label: bool) -> pd.Series:
        """Numbers come as float64, and labels as any other type."""
        spelt = as_label and is_text(values) and Text(values).merged()
        if spelt or parse_term(self.response).categorical or kind_of(values) != "number":
            return words(values.astype(object) if values.dtype == np.float64 else values)
        return pd.Series(numbers(values), index=values.index, name=values.name)

    def y(self, frame: pd.DataFrame) -> np.ndarray:
        """Numbers, or the positions of labels among the classes; NaN where missing."""
        values = parse_term(self.response).evaluate(frame)
        if self.upper:
            return self._intervals(frame, np.zeros(len(frame), dtype=bool)).y
        if self.classes is None:
            return numbers(values)
        codes = labels.codes(words(values), self.classes)
        refuse(self.name, values, codes == labels.UNSEEN, "one of the classes seen in training")
        return np.where(codes < 0, np.nan, codes)

    def usable_weight(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's weight, or 0 where the row says nothing about the response."""
        says_nothing = self.values(frame).isna().to_numpy() | self.vacuous(frame)
        return np.where(says_nothing, 0.0, self.weight(frame))

    def vacuous(self, frame: pd.DataFrame) -> np.ndarray:
        """The rows that are censored at an end of the support, such as a lifetime known only to exceed 0."""
        if self.floor is None and self.ceiling is None:
            return np.zeros(len(frame), dtype=bool)
        y, sides = self.y(frame), self.censoring(frame, np.zeros(len(frame), dtype=bool))
        return ((y == self.floor) & (sides == 1)) | ((y == self.ceiling) & (sides == -1))

    def weight(self, frame: pd.DataFrame) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(frame))
        column = parse_term(self.weights).evaluate(frame)
        weight = numbers(column)
        if np.isnan(weight).any() and set(self.terms[0].columns) <= set(frame.columns):
            weight = np.where(np.isnan(weight) & self.values(frame).isna().to_numpy(), 0.0, weight)
        refuse(column.name, column, ~(np.isfinite(weight) & (weight >= 0)), "a weight of 0 or more")
        return weight / self.weight_unit

    def exposure(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """The offset and the trials, which predictions need too."""
        found = {}
        if self.offset:
            if absent := [name for name in parse_term(self.offset).columns if name not in frame]:
                raise InputError(f"{no_column(absent[0], frame)} The offset needs it. An exposure of 1 gives a rate.")
            found["offset"] = complete(self.offset, frame, "a finite offset", np.isfinite)
        if self.trials:
            found["trials"] = complete(
                self.trials, frame, "a whole number of trials", lambda n: (n >= 0) & (n % 1 == 0)
            )
        return found

    def censoring(self, frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray | None:
        """As `Rows.censored`. Only `rows` have to say which."""
        if self.upper:
            return self._intervals(frame, rows).censored
        sides = self._sides(frame, rows)
        return np.zeros(len(frame), dtype=np.int8) if sides is None and self.entry else sides

    def window(self, frame: pd.DataFrame, rows: np.ndarray) -> dict[str, np.ndarray | None]:
        """The `censored`, `upper`, `entry` and `cause` of `Rows`."""
        found = {"censored": self.censoring(frame, rows)}
        if self.upper:
            found["upper"] = self._intervals(frame, rows).upper
        if self.entry:
            column, y = parse_term(self.entry).evaluate(frame), np.where(rows, self.y(frame), np.nan)
            name = f"Column {column.name!r}"
            found["entry"] = intervals.entries(numbers(column), y, found["censored"], name=name, floor=self.floor)
        if self.event and len(self.causes or ()) > 1:
            found["cause"] = labels.codes(words(parse_term(self.event).evaluate(frame)), self.causes or []).astype(
                np.int64
            )
        return found

    def _intervals(self, frame: pd.DataFrame, rows: np.ndarray) -> intervals.Intervals:
        y, upper = (parse_term(str(source)).evaluate(frame) for source in (self.response, self.upper))
        # A row with an upper end has had its event, and need not say so.
        sides = self._sides(frame, rows & np.isnan(numbers(upper)))
        name = f"Column {upper.name!r}"
        return intervals.read(numbers(y), numbers(upper), sides, name=name, floor=self.floor, ceiling=self.ceiling)

    def _sides(self, frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray | None:
        source = self.event or self.censored
        if source is None:
            return None
        values = parse_term(source).evaluate(frame)
        sides = labels.censoring(values, as_event=bool(self.event))
        wanted = "true or false" if self.event else "none, left or right"
        if self.causes:
            sides = np.where(labels.codes(words(values), self.causes) >= 0, 0, np.where(sides == 1, 1, labels.NO_SIDE))
            sides, wanted = sides.astype(np.int8), f"0 or one of the causes {', '.join(map(repr, self.causes))}"
        refuse(values.name, values, (sides == labels.NO_SIDE) & rows, wanted)
        return sides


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
