"""Where a backtest's origins lie, from the horizon as the user gives it."""

import numbers
from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anchornet.errors import InputError, check_whole
from anchornet.features.clock import Clock
from anchornet.features.spacing import MONTH
from anchornet.inspection.forecasting import CALENDAR, DAYS, MONTHS

TESTED = 0.5  # of the span, at most, where the horizon is left to the table
ROUNDING = 1e-6  # of the horizon, by which a row may seem to lie past an origin that it is at
SHORTEST_MONTH = 28  # days
_DAY = pd.Timedelta(days=1)


def origins_of(clock: Clock, frame: pd.DataFrame, horizon: Any, origins: int) -> list[float]:
    """Each the time of its last training row, from the earliest.

    Where a gap in the table would leave a window empty, it ends at the last row before that.
    """
    time, length_before = clock.read(frame), _lengths(clock, frame, horizon, origins)
    distinct = np.unique(time)
    found: list[float] = []
    while len(found) < origins:
        end = distinct[-1]
        distinct = distinct[distinct <= end - length_before(end) * (1 - ROUNDING)]
        if not len(distinct):
            raise InputError(
                f"The table's times have room for only {len(found)} origin(s) with this horizon. Use fewer, or a "
                "shorter horizon."
            )
        found.insert(0, distinct[-1])
    return found


def _lengths(clock: Clock, frame: pd.DataFrame, horizon: Any, origins: int) -> Callable[[float], float]:
    """A window's length, given its end. Both are in days for dates."""
    distinct = np.unique(clock.read(frame))
    steps = np.diff(distinct)
    if clock.date and isinstance(horizon, str) and (found := CALENDAR.fullmatch(horizon)):
        count, unit = int(found[1]), found[2].lower()
        shortest = count * (DAYS[unit] if unit in DAYS else SHORTEST_MONTH * MONTHS[unit])
        if shortest > np.ptp(distinct):  # it has no room, and may reach beyond any calendar
            return lambda _: shortest
        if clock.months:
            return lambda _: count * (DAYS[unit] if unit in DAYS else MONTH * MONTHS[unit])
        return partial(_calendar_length, count, unit, None if clock.is_local else clock.values(frame).dt.tz)
    if clock.date and isinstance(horizon, numbers.Integral) and not isinstance(horizon, bool | np.timedelta64):
        check_whole("horizon", horizon, 1, len(distinct))
        earlier = np.r_[np.full(int(horizon), -np.inf), distinct]  # so many of the table's times before each
        return lambda end: end - earlier[distinct.searchsorted(end)]
    if horizon is None:
        return lambda _: max(TESTED * np.ptp(distinct) / origins, steps.max(initial=0.0))
    length = _fixed_length(horizon, clock)
    if len(steps) and length < steps.min() * (1 - ROUNDING):
        raise InputError(
            f"The horizon {horizon!r} is shorter than any step of {clock.term.name!r}, so it holds no row."
        )
    return lambda _: length


def _calendar_length(count: int, unit: str, zone: tzinfo | None, end: float) -> float:
    """By the local calendar: a day may have 23 hours, and months that end with a month's last day start after one."""
    last = pd.Timestamp(round(end * _DAY.total_seconds()), unit="s", tz=zone)
    local = last.tz_localize(None)
    if unit in DAYS:
        first = local - pd.DateOffset(days=count * DAYS[unit])
    elif local.is_month_end:
        first = local - pd.offsets.MonthEnd(count * MONTHS[unit])
    else:
        first = local - pd.DateOffset(months=count * MONTHS[unit])
    return (last - first.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")) / _DAY


def _fixed_length(horizon: Any, clock: Clock) -> float:
    is_number = isinstance(horizon, numbers.Real) and not isinstance(horizon, bool | np.timedelta64)
    wanted = "a whole number of steps, or a duration such as '28D', '12h' or '3 months'," if clock.date else "a number"
    try:
        if is_number == clock.date or (isinstance(horizon, str) and not any(map(str.isalpha, horizon))):
            raise ValueError
        length = pd.Timedelta(horizon) / _DAY if clock.date else float(horizon)
        if not 0 < length < np.inf:
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"For {clock.term.name!r}, horizon must be {wanted} above 0, not {horizon!r}.") from None
    return length
