"""The rows that come next: every series, at each step of a horizon."""

import re
from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import disclosure, labels
from anchornet.data.readings import UNNAMED_ZONE
from anchornet.errors import InputError, warn
from anchornet.features import spacing
from anchornet.features.blocks.numbers import CYCLES
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder
from anchornet.model.model import Model
from anchornet.model.stages.drift.stage import timeline_in

MOST_ROWS = 10_000_000
DAYS = {"d": 1, "day": 1, "w": 7, "week": 7}
MONTHS = {"month": 1, "quarter": 3, "year": 12}
CALENDAR = re.compile(rf"\s*([1-9]\d{{0,2}})\s*({'|'.join(DAYS | MONTHS)})s?\s*", re.I)
_DAY = pd.Timedelta(days=1)


def future_rows(model: Model, horizon: Any, columns: pd.DataFrame | None) -> pd.DataFrame:
    """With what `columns` knows of them, matched by the time and the groups, or by those of them that it has."""
    encoder, timeline = model.encoder, timeline_in(model)
    if (clock := encoder.clock) is None or timeline is None:
        raise InputError("Only a fit with time= can forecast. For other rows, use predict.")
    if not clock.step or not clock.term.plain:
        raise InputError(f"The times of {clock.term.name!r} have no even step. Make the later rows, and use predict.")
    last = clock.first + clock.span * float(timeline.finest.last.time.max())
    series, steps = _series(encoder), _steps(clock, last, horizon, encoder.readings[clock.term.name].zone)
    if len(series) * len(steps) > MOST_ROWS:
        raise InputError(
            f"That horizon makes {len(series) * len(steps):,} rows; the limit is {MOST_ROWS:,}. Take a shorter one."
        )
    rows = encoder.read(series.merge(pd.DataFrame({clock.term.name: steps}), how="cross"))
    if needed := [name for name in encoder.predicting if name not in rows]:
        return _joined(rows, needed, columns, clock)
    return rows


def _series(encoder: Encoder) -> pd.DataFrame:
    """Every group, with those that updates brought. Crossed factors give every combination."""
    parents, tables = {name for factor in encoder.factors for name in factor.parents}, [pd.DataFrame(index=[0])]
    for factor in (own for own in encoder.factors if own.name not in parents):
        if not all(term.plain for term in factor.grouping.terms):
            raise InputError(
                f"The groups of {factor.name!r} are worked out from columns. Make the rows, and use predict."
            )
        paths = [*zip(*factor.labels, strict=True), *(own[1:] for own in encoder.met if own[0] == factor.name)]
        named = [own for own in paths if not any(map(disclosure.is_hidden, own))]
        if len(named) < len(paths):
            warn(f"{len(paths) - len(named):,} rare group(s) have no name in a model file. Give their rows to predict.")
        table = pd.DataFrame(named, columns=[term.name for term in factor.grouping.terms])
        tables.append(table.mask(table == labels.MISSING))
    return reduce(lambda left, right: left.merge(right, how="inner" if set(left) & set(right) else "cross"), tables)


def _steps(clock: Clock, last: float, horizon: Any, zone: str | None) -> Any:
    """A whole number counts the steps that have rows. A duration is that of the calendar."""
    is_count = isinstance(horizon, Integral) and not isinstance(horizon, bool | np.timedelta64)
    count = int(horizon) if is_count else _within(clock, last, horizon)
    if not 1 <= count <= MOST_ROWS:
        raise InputError(f"The horizon must be from 1 to {MOST_ROWS:,} steps of {clock.term.name!r}, not {horizon!r}.")
    spare = min((count // sum(clock.open) + 2) * len(clock.open), MOST_ROWS) if clock.open and is_count else count
    times = last + clock.step * np.arange(1, spare + 1)
    if not clock.date:
        return times.round().astype(np.int64) if clock.step % 1 == 0 and clock.last % 1 == 0 else times
    if times[-1] > (pd.Timestamp.max - pd.Timestamp(0)) / _DAY - CYCLES["year"]:
        raise InputError(f"The horizon {horizon!r} reaches beyond the year {pd.Timestamp.max.year - 1}.")
    stamps = _dates(clock, times, zone)
    if clock.open:
        local = (stamps.tz_localize(None) - pd.Timestamp(0)) / _DAY
        stamps = stamps[np.array(clock.open)[spacing.place_in(local.to_numpy(), clock.step, len(clock.open))]]
    return stamps[:count]


def _within(clock: Clock, last: float, horizon: Any) -> int:
    """The steps in a duration."""
    found = CALENDAR.fullmatch(horizon) if isinstance(horizon, str) and clock.date else None
    if found and (unit := found[2].lower()) in MONTHS:
        start, months = pd.Timestamp(0) + _DAY * (last + 1), int(found[1]) * MONTHS[unit]
        if clock.months or months > 1_200:
            return int(months * spacing.MONTH / clock.step + 1e-6)
        return int((start + pd.DateOffset(months=months) - start) / _DAY / clock.step + 1e-6)
    try:
        if (
            not clock.date
            or isinstance(horizon, float | bool)
            or (isinstance(horizon, str) and not any(map(str.isalpha, horizon)))
        ):
            raise ValueError
        days = int(found[1]) * DAYS[found[2].lower()] if found else pd.Timedelta(horizon) / _DAY
        return int(days / clock.step + (0.1 if clock.months else 1e-6))
    except (TypeError, ValueError, OverflowError):
        duration = ", or a duration such as '28D' or '3 months'" if clock.date else ""
        raise InputError(f"The horizon must be a whole number of steps{duration}, not {horizon!r}.") from None


def _dates(clock: Clock, times: np.ndarray, zone: str | None) -> pd.DatetimeIndex:
    """Months keep the day on which the table dates them."""
    if clock.months:
        months, latest = (times / spacing.MONTH).round(), np.array([clock.latest])
        starts, ends = spacing.first_day(months), spacing.first_day(months + 1) - 1 + clock.latest % 1
        times = (
            ends
            if clock.month_ends
            else np.minimum(starts + latest - spacing.first_day(spacing.month_of(latest)), ends)
        )
    stamps, zone = pd.to_datetime((times * 86_400).round(), unit="s"), "UTC" if zone == UNNAMED_ZONE else zone
    if zone is None:
        return stamps
    if clock.is_local:
        return stamps.tz_localize(zone, ambiguous=np.ones(len(stamps), bool), nonexistent="shift_forward")
    return stamps.tz_localize("UTC").tz_convert(zone)


def _joined(rows: pd.DataFrame, needed: Sequence[str], columns: pd.DataFrame | None, clock: Clock) -> pd.DataFrame:
    time, keys = clock.term.name, [name for name in rows if columns is not None and name in columns]
    lacking = [name for name in needed if columns is None or name not in columns]
    if columns is None or lacking:
        first, last = rows[time].iloc[[0, -1]]
        raise InputError(
            f"The forecast needs {', '.join(map(repr, lacking))} from {first} to {last}. "
            f"Give them in a table as columns=, with {' or '.join(map(repr, rows))} where they depend on that."
        )

    def keyed(frame: pd.DataFrame) -> pd.Index:
        parts = [clock.read(frame).round(6) if name == time else frame[name].map(labels.value_key) for name in keys]
        return pd.MultiIndex.from_arrays(parts or [np.zeros(len(frame))])

    columns = columns[[*keys, *needed]].drop_duplicates()
    if (known := keyed(columns)).has_duplicates:
        others = " or ".join(repr(name) for name in rows if name not in keys) or "one row for each"
        raise InputError(f"columns= has several rows for one forecast. Give it {others}.")
    if (at := known.get_indexer(keyed(rows))).min(initial=0) < 0:
        where = ", ".join(f"{name} {rows[name].iloc[at.argmin()]}" for name in keys)
        raise InputError(f"columns= has no row for {where}, which the forecast needs.")
    return rows.join(columns[list(needed)].iloc[at].set_axis(rows.index))
