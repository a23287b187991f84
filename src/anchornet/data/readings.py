"""How each column was written in training. That belongs to the fit, so new tables are read in the same way."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import timezone
from typing import Any

import pandas as pd
from pandas.api import types

from anchornet.data import labels, periods
from anchornet.data.columns import Text, is_text, kind_of
from anchornet.errors import InputError, unknown, warn

UNNAMED_ZONE = "unnamed"  # the times had several offsets from UTC, so a time without one cannot be placed
_ATTRIBUTE = "anchornet"
_CONVENTIONS = {".": "a decimal point", ",": "a decimal comma", "dmy": "the day first", "mdy": "the month first"}


@dataclass(frozen=True)
class Reading:
    """`kind` is "number", "date", "words" (text that stays text) or "label" (a number whose spelling may matter).

    `convention` is a number's decimal mark, or a date's order or form.
    `zone` is None for times without one.
    `aliases` are the levels that any spelling of their number stands for, which is so only in files of format 1.
    """

    kind: str
    convention: str | None = None
    zone: str | None = None
    aliases: list[str] = field(default_factory=list)

    @classmethod
    def learn(cls, values: pd.Series, origin: "Origin", *, as_label: bool, as_time: bool = False) -> "Reading":
        if as_time and periods.are_periods(values):
            return cls("date", periods.form_of(values))
        name = str(values.name)
        kind, convention = kind_of(values), origin.conventions.get(name)
        if kind == "category" or (as_label and not types.is_datetime64_any_dtype(values)):
            return cls("label" if types.is_numeric_dtype(values) else "words")
        if not is_text(values):
            zone = UNNAMED_ZONE if name in origin.unnamed_zones else _zone(values)
            return cls(kind, convention, zone if kind == "date" else None)
        text = Text(values)
        if kind == "number":
            has_point = any("." in spelling for spelling in text.spellings)
            has_comma = any("," in spelling for spelling in text.spellings)
            return cls(kind, text.decimal_mark() or ("." if has_point and not has_comma else None))
        offsets = text.offsets()
        return cls(kind, text.date_order(), UNNAMED_ZONE if len(offsets) > 1 else min(offsets, default=None))

    def parse(self, text: Text) -> Any:
        return text.numbers(self.convention) if self.kind == "number" else text.dates(self.convention)

    def contradicted_by(self, text: Text) -> bool:
        shown = text.decimal_mark() if self.kind == "number" else text.date_order()
        return self.convention in _CONVENTIONS and shown not in (None, self.convention)


Readings = Mapping[str, Reading]


@dataclass(frozen=True)
class Origin:
    """What reading a file found out that the values no longer show. It travels with a DataFrame, in its `attrs`."""

    conventions: dict[str, str] = field(default_factory=dict)
    guessed: list[str] = field(default_factory=list)  # columns whose point might have marked thousands
    merged: dict[str, list[str]] = field(default_factory=dict)  # two spellings that became one number
    unnamed_zones: list[str] = field(default_factory=list)
    sheets: list[str] = field(default_factory=list)  # of a workbook, with the one that was read first

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Origin":
        return cls(**json.loads(frame.attrs.get(_ATTRIBUTE, "{}")))

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        """As text, since pandas copies `attrs` deeply in every operation, and writes them to Parquet as JSON."""
        frame.attrs = {**frame.attrs, _ATTRIBUTE: json.dumps(asdict(self))}
        return frame


def no_column(name: str, frame: pd.DataFrame) -> InputError:
    error, sheets = unknown("column", name, frame.columns), Origin.of(frame).sheets
    return InputError(f"{error} {other_sheets(sheets)}") if len(sheets) > 1 else error


def other_sheets(sheets: list[str]) -> str:
    return (
        f"The sheet {sheets[0]!r} was read, and the workbook also has {', '.join(map(repr, sheets[1:]))}. "
        "Choose one with --sheet or read_table(..., sheet=)."
    )


def applicable(readings: Readings, texts: Mapping[str, Text]) -> dict[str, Reading]:
    """The readings of these columns. A table that is plainly written another way is read by its own evidence."""
    found = {name: readings[name] for name in texts if name in readings and readings[name].kind in ("number", "date")}
    for name in list(found):
        reading = found[name]
        if reading.contradicted_by(texts[name]):
            warn(
                f"Column {name!r} had {_CONVENTIONS[str(reading.convention)]} in training, but cannot be read so in "
                "this table, which was read the other way. Check that it is written as you meant."
            )
            found |= {key: replace(own, convention=None) for key, own in found.items() if own.kind == reading.kind}
    return found


def conform(frame: pd.DataFrame, readings: Readings) -> pd.DataFrame:
    """The frame with its columns typed as they were in training, and its times in the zone of training."""
    readings = {name: reading for name, reading in readings.items() if name in frame.columns}
    origin, frame = Origin.of(frame), frame.copy(deep=False)
    typed = [name for name, reading in readings.items() if reading.kind in ("number", "date")]
    texts = {name: Text(frame[name]) for name in typed if _is_written(frame[name], readings[name])}
    for name, reading in applicable(readings, texts).items():
        with suppress(InputError):  # the column stays text, and the same error comes if those rows are used
            frame[name] = reading.parse(texts[name])
    for name, reading in readings.items():
        if reading.convention == "," and name in origin.guessed:
            raise InputError(
                f"Column {name!r} had a decimal comma in training, but this table was read with a decimal point. "
                "Pass its path, or say which mark is the decimal one with read_table(..., decimal=)."
            )
        if reading.kind == "date" and isinstance(frame[name].dtype, pd.DatetimeTZDtype):
            frame[name] = _in_zone(frame[name], reading.zone)
        elif reading.zone == UNNAMED_ZONE and frame[name].notna().any() and not is_text(frame[name]):
            raise InputError(f"The times of {name!r} had offsets from UTC in training, and these have none. Add them.")
        if reading.aliases:
            frame[name] = _respelt(frame[name], reading.aliases)
    conventions = {name: reading.convention for name, reading in readings.items() if reading.convention}
    unnamed = [name for name, reading in readings.items() if reading.zone == UNNAMED_ZONE]
    return replace(origin, conventions=origin.conventions | conventions, unnamed_zones=unnamed).attach(frame)


def _is_written(values: pd.Series, reading: Reading) -> bool:
    is_coded = reading.convention in periods.FORMS and types.is_numeric_dtype(values)
    return is_text(values) or (reading.kind == "date" and isinstance(values.dtype, pd.CategoricalDtype)) or is_coded


def _zone(values: pd.Series) -> str | None:
    if not isinstance(values.dtype, pd.DatetimeTZDtype):
        return None
    name = getattr(values.dtype.tz, "key", None) or getattr(values.dtype.tz, "zone", None)  # zoneinfo's, or pytz's
    if name:
        return name
    offsets = _offsets(values)
    return str(timezone(offsets[0])) if len(offsets) == 1 else UNNAMED_ZONE


def _offsets(values: pd.Series) -> list[pd.Timedelta]:
    return list((values.dt.tz_localize(None) - values.dt.tz_convert(None)).dropna().unique())


def _in_zone(values: pd.Series, zone: str | None) -> pd.Series:
    if zone is not None:
        return values.dt.tz_convert("UTC" if zone == UNNAMED_ZONE else zone)
    if any(_offsets(values)):
        raise InputError(
            f"The times of {values.name!r} had no zone in training, and these have one, so the two cannot be matched. "
            "Convert them to the clock of training and drop the zone: .dt.tz_convert(ZONE).dt.tz_localize(None)."
        )
    return values.dt.tz_localize(None)


def _respelt(values: pd.Series, levels: list[str]) -> pd.Series:
    spellings = {labels.value_key(level): level for level in levels}
    return values.astype(object).map(lambda value: spellings.get(labels.value_key(value), value))
