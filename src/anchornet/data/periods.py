"""Months, quarters and weeks as people write them. They count as dates only in a column that must hold dates.

Elsewhere 2010-11 may be a football season, and 201201 a code.
"""

import re
from datetime import date

import numpy as np
import pandas as pd
from pandas.api import types

MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_YEAR, _NAME = r"(?P<year>(?:1[6-9]|2[01])\d\d)", rf"(?P<name>{'|'.join(MONTHS)})[a-z]*\.?"
_WRITTEN = [
    re.compile(own, re.IGNORECASE | re.ASCII)
    for own in (
        rf"{_YEAR}(?:[-/]|[- ]?m)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_NAME},?[- ]?{_YEAR}",
        rf"{_YEAR}[- ]{_NAME}",
        rf"{_YEAR}[-/ :]?q(?P<quarter>\d)",
        rf"q(?P<quarter>\d)[-/ ]?{_YEAR}",
        rf"{_YEAR}[- ]?w(?P<week>\d\d?)(?:-?(?P<weekday>\d))?",
    )
]
# Digits alone. A column has the first of these forms that all its values fit.
FORMS = {
    name: re.compile(rf"{_YEAR}{rest}(?:\.0)?", re.ASCII)
    for name, rest in {
        "yyyymmdd": r"(?P<month>\d\d)(?P<day>\d\d)",
        "yyyymm": r"(?P<month>\d\d)",
        "yyyyww": r"(?P<week>\d\d)",
        "yyyyq": r"(?P<quarter>\d)",
    }.items()
}


def first_day(text: str, form: str | None = None) -> str | None:
    """As 2010-01-01, where the text is a period. Digits alone need their `form`."""
    patterns = [*_WRITTEN, *([FORMS[form]] if form in FORMS else [])]
    if (match := next(filter(None, (own.fullmatch(text) for own in patterns)), None)) is None:
        return None
    parts = {
        key: MONTHS.index(own.lower()) + 1 if key == "name" else int(own)
        for key, own in match.groupdict().items()
        if own
    }
    try:
        if "week" in parts:
            return date.fromisocalendar(parts["year"], parts["week"], parts.get("weekday", 1)).isoformat()
        month = 3 * parts["quarter"] - 2 if "quarter" in parts else parts.get("name") or parts["month"]
        return date(parts["year"], month, parts.get("day", 1)).isoformat()
    except ValueError:
        return None


def form_of(values: pd.Series) -> str | None:
    """That of a column of digits. One that stays within a year and counts on evenly is taken as the numbers it has."""
    if types.is_datetime64_any_dtype(values) or types.is_bool_dtype(values) or not len(texts := _spellings(values)):
        return None
    form = next(
        (name for name in FORMS if all(FORMS[name].fullmatch(own) and first_day(own, name) for own in texts)), None
    )
    return form if form and np.ptp(np.array(texts, dtype=float)) > len(texts) else None


def are_periods(values: pd.Series) -> bool:
    """Most being so is enough, so that a slip is reported as one."""
    if form_of(values):
        return True
    if types.is_numeric_dtype(values) or types.is_datetime64_any_dtype(values):
        return False
    texts = _spellings(values)
    return 2 * sum(bool(first_day(own)) for own in texts) > len(texts)


def _spellings(values: pd.Series) -> list[str]:
    return [text for own in pd.unique(values.dropna().astype(str)) if (text := own.strip())]
