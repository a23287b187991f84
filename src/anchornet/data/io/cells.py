"""From the cells of a text file or a sheet to typed columns."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.columns import Text, words
from anchornet.data.io.frames import checked
from anchornet.data.io.limits import check_width
from anchornet.data.readings import Origin, Readings, applicable
from anchornet.errors import InputError, warn

HEADER_SEARCH_ROWS = 30
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def header_row(rows: list[list[str]]) -> int:
    """Titles and notes above the header stop short of the table's last column, and fill at most half of it."""
    filled = [[position for position, cell in enumerate(row) if cell.strip()] for row in rows]
    if not any(filled):
        raise InputError("The file has no rows.")
    extents = Counter(cells[-1] for cells in filled if cells)
    last = max(extents, key=lambda extent: (extents[extent], extent))
    return next(i for i, cells in enumerate(filled) if cells and (cells[-1] >= last or len(cells) > max(2, last / 2)))


def named(cells: pd.DataFrame) -> pd.DataFrame:
    """Without padding and empty lines, and with the first row as the names."""
    check_width(cells.shape[1])
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    names = [name or f"Unnamed: {position}" for position, name in enumerate(cells.iloc[0])]
    return checked(cells.iloc[1:].set_axis(names, axis=1).reset_index(drop=True))


@dataclass(frozen=True)
class Cells:
    """A table as text, with what its file says about how to read it."""

    text: pd.DataFrame
    delimiter: str | None = None
    stored: set[str] = field(default_factory=set)  # a sheet's columns of stored fractions, whose mark is the point
    sheets: list[str] = field(default_factory=list)

    def typed(self, title: str, decimal: str | None, date_order: str | None, readings: Readings) -> pd.DataFrame:
        """The user's options come first, then the readings of a fit, then what the file itself shows."""
        table = self._typed(self.text, decimal, date_order, readings)
        if len(table) > 2 and _TOTAL.fullmatch(self.text.iloc[-1, 0]):
            values = table.select_dtypes("number")
            if np.isclose(values.iloc[:-1].sum(), values.iloc[-1], rtol=1e-3, atol=0).any():
                warn(f"The last row of {title} holds totals, and was left out.")
                return self._typed(self.text.iloc[:-1], decimal, date_order, readings)
        return table

    def _typed(self, frame: pd.DataFrame, decimal: str | None, order: str | None, readings: Readings) -> pd.DataFrame:
        texts = {name: Text(frame[name]) for name in frame}
        kinds = {name: _kind(name, text, decimal, readings) for name, text in texts.items()}
        numbers = {name: text for name, text in texts.items() if kinds[name] == "number"}
        dates = {name: text for name, text in texts.items() if kinds[name] == "date"}
        conventions = self._marks(numbers, decimal, readings) | _orders(dates, order, readings)
        columns: dict[str, Any] = {name: words(frame[name]) for name in frame}
        # A column that cannot be read stays text, and the same error comes if it is ever used.
        for name, text in numbers.items():
            with suppress(InputError):
                columns[name] = text.numbers(conventions.get(name))
        for name, text in dates.items():
            with suppress(InputError):
                columns[name] = text.dates(conventions.get(name))
        origin = Origin(
            conventions=dict.fromkeys(numbers, ".") | conventions if "." in conventions.values() else conventions,
            guessed=[name for name, text in numbers.items() if name not in conventions and text.ambiguous().any()],
            merged={name: pair for name, text in numbers.items() if (pair := text.merged())},
            unnamed_zones=[name for name, text in dates.items() if len(text.offsets()) > 1],
            sheets=self.sheets,
        )
        return origin.attach(pd.DataFrame(columns, index=frame.index))

    def _marks(self, texts: dict[str, Text], decimal: str | None, readings: Readings) -> dict[str, str]:
        """The decimal mark of each column for which something settles it."""
        typed = {name: text for name, text in texts.items() if name not in self.stored}
        marks = dict.fromkeys(texts.keys() & self.stored, ".")
        if decimal:
            for name, text in typed.items():
                if text.decimal_mark() not in (None, decimal):
                    raise InputError(
                        f"Column {name!r} does not use {decimal!r} as its decimal mark. "
                        "Check --decimal, or read_table(..., decimal=)."
                    )
            return marks | dict.fromkeys(typed, decimal)
        shown = {name: mark for name, text in typed.items() if (mark := text.decimal_mark())}
        marks |= _remembered(typed, readings, "number") | shown
        evidence = set(shown.values())
        commas_likely = "," in evidence or (self.delimiter == ";" and not evidence)
        for name, text in typed.items():
            if name in marks:
                continue
            grouped = text.read_as(",") > text.read_as(".")
            if evidence == {","}:
                marks[name] = ","
            elif commas_likely and grouped.any():
                raise InputError(
                    f"Column {name!r} has {text.first(grouped)}, where the point may mark decimals or thousands. "
                    "Say which mark is the decimal one, with --decimal or read_table(..., decimal=)."
                )
        return marks


def _kind(name: str, text: Text, decimal: str | None, readings: Readings) -> str:
    role = readings[name].kind if name in readings else None
    if role == "words" or (role == "label" and text.merged()):
        return "category"
    return text.kind(decimal)


def _orders(texts: dict[str, Text], order: str | None, readings: Readings) -> dict[str, str]:
    if order:
        return dict.fromkeys(texts, order)
    shown = {name: found for name, text in texts.items() if (found := text.date_order())}
    return _remembered(texts, readings, "date") | shown


def _remembered(texts: dict[str, Text], readings: Readings, kind: str) -> dict[str, str]:
    alike = {name: reading for name, reading in readings.items() if reading.kind == kind}
    return {name: reading.convention for name, reading in applicable(alike, texts).items() if reading.convention}
