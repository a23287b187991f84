"""Column types: which text is a number, a date or a missing value, and when that is ambiguous."""

import re
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from anchornet.data import periods
from anchornet.errors import InputError, warn

MISSING_WORDS = frozenset({"", "na", "n/a", "nan", "null", "<na>", "#n/a", "#na", "nat", "\\n"})
# Among numbers or dates these mean "missing" too. Among words they may be a real level.
MISSING_MARKS = MISSING_WORDS | {"none", "nil", "missing", "n.a.", "-", "--", "\u2013", "\u2014", ".", "?"}

_DECORATION = str.maketrans({"\u2212": "-", **dict.fromkeys("$\u20ac\u00a3\u00a5")})
_SPACED = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:(?:[1-9]\d{{0,2}}(?:\{other}\d{{3}})+|\d+)(?:\{decimal}\d*)?|\{decimal}\d+)"
        r"(?:e[+-]?\d+)?|inf|infinity)",
        re.IGNORECASE | re.ASCII,
    )
    for decimal, other in (".,", ",.")
}
_CLOCK = r"(?:[ T,]+\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?"
_ZONE = re.compile(r":\d\d(?:\.\d+)? ?(?:[ap]m)? ?(z|utc|[+-]\d\d(?::?\d\d)?)$", re.IGNORECASE)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_CLEAR_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(?:[a-z]+day, )?(?:{_DAY}[ -]{_MONTH}|{_MONTH} {_DAY})"
    rf",?[ -](?P<year>\d\d(?:\d\d)?)){_CLOCK}",
    re.IGNORECASE,
)
_SHORT_DATE = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](?P<year>\d{4}|\d\d)" + _CLOCK, re.IGNORECASE)
# As a spreadsheet, Python and pandas write one: 26:15:00, "1 day, 2:15:00" and "1 days 02:15:00".
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? \+?|(-))?(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
AHEAD = 10  # years after this one that a two-digit year may stand for. Any later, and it is of the century before
LONG_AGO = 70  # years. A column of two-digit years that has both such a date and a future one may straddle that cut


class Text:
    """The distinct spellings of a text column, so that each is examined once."""

    def __init__(self, values: pd.Series) -> None:
        self.name = values.name
        self._read: dict[str, np.ndarray] = {}
        try:
            self.positions, found = pd.factorize(values)
        except TypeError:
            raise InputError(
                f"Column {self.name!r} holds lists or other nested values. "
                "Give each cell one value, or drop the column."
            ) from None
        self.spellings = [str(value).strip() for value in found]
        # A number that is stored as one has no decimal mark to doubt.
        self._stored = {
            at: float(own) for at, own in enumerate(found) if isinstance(own, float | np.floating | Decimal)
        }
        self.present = np.array([text.lower() not in MISSING_MARKS for text in self.spellings], dtype=bool)

    def spread(self, per_spelling: Any, missing: Any) -> np.ndarray:
        return np.append(per_spelling, missing)[self.positions]

    def share(self, matches: np.ndarray) -> float:
        """The share of rows with a value whose spelling matches."""
        return float(self.spread(matches & self.present, False).sum() / max(self.spread(self.present, False).sum(), 1))

    def first(self, mask: np.ndarray) -> str:
        row = int(self.spread(mask, False).argmax())
        return f"{self.spellings[self.positions[row]][:60]!r} in row {row + 1}"

    def read_as(self, decimal: str) -> np.ndarray:
        """Each spelling as a number, NaN where it is not one."""
        if decimal not in self._read:
            self._read[decimal] = np.array([_number(text, decimal) for text in self.spellings], dtype=float)
            self._read[decimal][list(self._stored)] = list(self._stored.values())
        return self._read[decimal]

    def unreadable(self, decimal: str) -> np.ndarray:
        return np.isnan(self.read_as(decimal)) & self.present

    def ambiguous(self) -> np.ndarray:
        """The spellings that are one number with a decimal point, and another with a decimal comma."""
        point, comma = self.read_as("."), self.read_as(",")
        return (point < comma) | (point > comma)

    def decimal_mark(self) -> str | None:
        """The decimal mark, if the column can be read with one and not with the other."""
        fits = [mark for mark in ".," if not self.unreadable(mark).any()]
        return fits[0] if len(fits) == 1 else None

    def merged(self) -> list[str]:
        """Two spellings that would become one number, such as 1.1 and 1.10, if there are any."""
        first: dict[float, str] = {}
        for text, number in zip(self.spellings, self.read_as(self.decimal_mark() or "."), strict=True):
            if not np.isnan(number) and first.setdefault(number, text) != text:
                return [first[number], text]
        return []

    def _likeliest_mark(self) -> str:
        has_comma = any("," in text for text in self.spellings)
        if not has_comma and not self.unreadable(".").any():
            return "."
        if self.unreadable(",").sum() < self.unreadable(".").sum():
            return ","
        if not self.unreadable(",").any() and self.ambiguous().any():
            raise InputError(
                f"Column {self.name!r} has {self.first(self.ambiguous())}, where the comma may mark decimals or "
                "thousands. Say which mark is the decimal one, with --decimal or read_table(..., decimal=)."
            )
        return "."

    def numbers(self, decimal: str | None = None) -> np.ndarray:
        values = self.read_as(decimal or self._likeliest_mark())
        stray = np.isnan(values) & self.present
        if stray.any():
            raise InputError(
                f"Column {self.name!r} should hold numbers, but has {self.first(stray)}. Mend or empty that cell, "
                f"or fit with C(`{self.name}`) if the values are categories."
            )
        return self.spread(values, np.nan)

    def like_dates(self) -> np.ndarray:
        return np.array([bool(_CLEAR_DATE.fullmatch(s) or _SHORT_DATE.fullmatch(s)) for s in self.spellings], bool)

    @cached_property
    def _leading_pairs(self) -> np.ndarray:
        """The first two numbers of each date such as 03/04/2025, and zeros for any other spelling."""
        matches = (_SHORT_DATE.fullmatch(text) for text in self.spellings)
        return np.array([(int(match[1]), int(match[2])) if match else (0, 0) for match in matches]).reshape(-1, 2)

    def date_order(self) -> str | None:
        """Which of the day and the month comes first, if the column shows it."""
        day_first, month_first = ((place > 12).any() for place in self._leading_pairs.T)
        if day_first == month_first:
            return None
        return "dmy" if day_first else "mdy"

    def offsets(self) -> set[str]:
        """The offsets from UTC that the times give, such as "+09:00"."""
        return {offset for offset in map(_offset, self.spellings) if offset}

    def dates(self, order: str | None = None) -> pd.DatetimeIndex:
        """Times that give one offset keep it as their zone. Those that give several are in UTC.

        A period gives its first day. `order` may also be one of the `periods.FORMS`.
        """
        self.spellings = [periods.first_day(text, order) or text for text in self.spellings]
        pairs, order = self._leading_pairs, order if order in ("dmy", "mdy") else self.date_order()
        if order is None and (pairs[:, 0] != pairs[:, 1]).any():
            raise InputError(
                f"Column {self.name!r} has {self.first(pairs[:, 0] != pairs[:, 1])}, where the day or the month "
                "may come first. Say which, with --date-order dmy or mdy, or read_table(..., date_order=)."
            )
        months = pairs[:, 1] if order == "dmy" else pairs[:, 0]
        usable, short = self.like_dates() & (months <= 12), pairs[:, 0] > 0
        parsed = np.full(len(pairs), np.datetime64("NaT"), "datetime64[us]")
        texts = np.array([*map(_with_century, self.spellings)], dtype=object)
        for chosen, day_first in ((usable & short, order == "dmy"), (usable & ~short, False)):
            stamps = pd.to_datetime(texts[chosen], format="mixed", dayfirst=day_first, errors="coerce", utc=True)
            parsed[chosen] = stamps.tz_localize(None).as_unit("us").to_numpy()
        stray = np.isnat(parsed) & self.present
        if stray.any():
            raise InputError(
                f"Column {self.name!r} should hold dates, but has {self.first(stray)}. Mend or empty that cell."
            )
        self._check_centuries(parsed, texts != np.array(self.spellings, dtype=object))
        return self._zoned(pd.DatetimeIndex(self.spread(parsed, np.datetime64("NaT"))))

    def _check_centuries(self, parsed: np.ndarray, two_digit: np.ndarray) -> None:
        today = np.datetime64(date.today())
        if not (future := two_digit & (parsed >= today + 1)).any():
            return
        if (two_digit & (parsed < today - 365 * LONG_AGO)).any():
            raise InputError(
                f"Column {self.name!r} has {self.first(future)}, whose century the other dates leave open. Write "
                "the years with four digits."
            )
        warn(
            f"Column {self.name!r} has two-digit years that were read as in the future, such as {self.first(future)}. "
            "If they are a century earlier, write them with four digits."
        )

    def _zoned(self, stamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
        offsets = self.offsets()
        if not offsets:
            return stamps
        bare = np.array([not _offset(text) for text in self.spellings]) & self.present
        if bare.any() and offsets != {"+00:00"}:
            raise InputError(
                f"Column {self.name!r} has times with a zone, but {self.first(bare)} has none. "
                "Give a zone to all of them, or to none."
            )
        return stamps.tz_localize("UTC").tz_convert(min(offsets) if len(offsets) == 1 else "UTC")

    def kind(self, decimal: str | None = None) -> str:
        numeric = ~np.isnan(self.read_as("."))
        if decimal == "," or any("," in text for text in self.spellings):
            numeric |= ~np.isnan(self.read_as(","))
        elif (self.present & ~numeric).any() and not self.unreadable(",").any():
            numeric = self.present  # such as 1.234.567; a few of those among other text may be addresses or versions
        # Leading zeros and more digits than a float holds both mark a code, whose spelling must survive.
        codes = any(text.isdigit() and (len(text) > 15 or (text[0] == "0" and text != "0")) for text in self.spellings)
        codes = codes and all(text.isdigit() for text in compress(self.spellings, numeric))
        if not self.present.any() or (self.share(numeric) > 0.5 and not codes):
            return "number"
        return "date" if self.share(self.like_dates()) > 0.5 else "category"


def _with_century(text: str) -> str:
    match = _SHORT_DATE.fullmatch(text) or _CLEAR_DATE.fullmatch(text)
    if match is None or len(match["year"] or "") != 2:
        return text
    latest = date.today().year + AHEAD
    return f"{text[: match.start('year')]}{latest - (latest - int(match['year'])) % 100}{text[match.end('year') :]}"


def _offset(text: str) -> str | None:
    match = _ZONE.search(text)
    if match is None:
        return None
    return "+00:00" if match[1].isalpha() else f"{match[1][:3]}:{match[1][3:][-2:] or '00'}"


def _number(text: str, decimal: str) -> float:
    if not _NUMBER[decimal].fullmatch(text):
        if duration := _DURATION.fullmatch(text):
            whole, minus, hours, minutes, seconds = duration.groups()
            rest = (3600 * int(hours) + 60 * int(minutes) + float(seconds)) / 86_400
            return int(whole or 0) + (-rest if minus else rest)
        text = _SPACED.sub("", text.translate(_DECORATION)).strip()
        if text.endswith("%") and "%" not in text[:-1]:
            return _number(text[:-1], decimal) / 100
        if text.startswith("(") and text.endswith(")"):
            text = "-" + text[1:-1]
        if not _NUMBER[decimal].fullmatch(text):
            return np.nan
    return float(text.replace(",", "") if decimal == "." else text.replace(".", "").replace(",", "."))


def kind_of(values: pd.Series) -> str:
    """One of number, date and category. A column of mostly numbers is a number, so that a stray word is reported."""
    if isinstance(values.dtype, pd.CategoricalDtype) or types.is_bool_dtype(values):
        return "category"
    if types.is_numeric_dtype(values) or types.is_timedelta64_dtype(values):
        return "number"
    return "date" if types.is_datetime64_any_dtype(values) else Text(values).kind()


def numbers(values: pd.Series) -> np.ndarray:
    """The column in float64, with NaN where it is missing. Durations are in days, and truth values 0 and 1."""
    if types.is_complex_dtype(values):
        raise InputError(
            f"Column {values.name!r} holds complex numbers. Give their real and imaginary parts as two columns."
        )
    if types.is_timedelta64_dtype(values):
        values = values / pd.Timedelta(days=1)
    if types.is_numeric_dtype(values):
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    text = Text(values)
    text.spellings = [{"true": "1", "false": "0"}.get(spelling.lower(), spelling) for spelling in text.spellings]
    return text.numbers()


def days(values: pd.Series) -> np.ndarray:
    """Dates as days since 1970, by the clock of their own zone, which is the clock that daily habits follow."""
    stamps = pd.DatetimeIndex(values) if types.is_datetime64_any_dtype(values) else Text(values).dates()
    clock = stamps.tz_localize(None).as_unit("us").to_numpy()
    return (clock - np.datetime64("1970-01-01", "us")) / np.timedelta64(1, "D")


def is_text(values: pd.Series) -> bool:
    return types.is_object_dtype(values) or isinstance(values.dtype, pd.StringDtype)


def words(values: pd.Series) -> pd.Series:
    """The column with the usual spellings of "missing" made missing. A categorical's levels are taken as meant."""
    if not is_text(values):
        return values
    text = Text(values)
    return values.mask(text.spread(np.array([s.lower() in MISSING_WORDS for s in text.spellings], bool), True))
