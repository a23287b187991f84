"""The values between which a column's effect is taken."""

import calendar
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.errors import InputError, check_number, unknown
from anchornet.features.blocks.numbers import CYCLES, NumberBlock
from anchornet.inspection.effects.study import MAX_LEVELS, TREND, Study

CYCLE_NAMES = {"year": "yearly cycle", "week": "weekly cycle", "day": "daily cycle"}
HOURS = 3  # between the times of day that are compared


class Contrast(NamedTuple):
    name: str
    before: Any
    after: Any
    width: np.ndarray | None = None  # for a derivative: after - before in each row
    part: str | None = None  # of a date
    of_levels: bool = False


def contrasts(study: Study, name: str, base: Any, step: float | None) -> Iterator[Contrast]:
    if name in study.scored:
        if base is not None or step is not None:
            raise InputError(f"{name!r} is compared by its score, so it takes neither a base level nor a step.")
        yield Contrast("upper half against lower half", study.ranked(name, 0.0, 0.5), study.ranked(name, 0.5, 1.0))
        return
    levels = study.levels[name]
    if levels is not None:
        if step is not None:
            raise InputError(f"{name!r} has levels, so it takes a base level, not a step.")
        yield from _against_base(name, levels, base)
        return
    x = study.numbers(name)
    found = np.unique(x[~np.isnan(x)])
    if step is not None:
        check_number(f"The step of {name!r}", step, -np.inf)
        yield Contrast(f"{step:+g}", x, x + step)
    elif found.tolist() == [0, 1] or (np.isin(found, [0, 1]).all() and _was_flag(study, name)):
        yield from _against_base(name, [0, 1], base)
    elif base is not None:
        raise InputError(f"{name!r} is a number, so it takes a step, not a base level. For levels, fit C({name}).")
    elif name in study.dates:
        yield _derivative(x, found)._replace(name="per day", part=TREND)
        for cycle in study.dates[name].cycles:
            (first, before), *others = phases(cycle, x).items()
            for phase, after in others:
                yield Contrast(f"{CYCLE_NAMES[cycle]}: {phase} against {first}", before, after, part=cycle)
    else:
        yield _derivative(x, found)


def _was_flag(study: Study, name: str) -> bool:
    """Whether training had only 0 and 1, of which these rows may have just one."""
    numbers = (own for own in study.model.encoder.blocks if isinstance(own, NumberBlock) and own.term.name == name)
    return any((own.least, own.most) == (0, 1) and own.typical and _is_two_valued(own.typical) for own in numbers)


def _is_two_valued(typical: list[float]) -> bool:
    """A few ones are averaged with the zeros beside them, in a single run."""
    return len(set(typical) - {0, 1}) <= 1 and bool({0, 1} & set(typical))


def _against_base(name: str, levels: list, base: Any) -> Iterator[Contrast]:
    first = 0 if base is None else int(labels.codes([base], levels)[0])
    if first < 0:
        raise unknown(f"level of {name!r} called", base, levels)
    for level in (levels[:first] + levels[first + 1 :])[:MAX_LEVELS]:
        yield Contrast(f"{level} against {levels[first]}", levels[first], level, of_levels=True)


def _derivative(x: np.ndarray, found: np.ndarray) -> Contrast:
    """A central difference over a tenth of the values' middle range, which stays within their whole range."""
    below, above = x, x + 1
    if len(found) > 1:
        half = 0.05 * np.ptp(np.quantile(found, [0.16, 0.84]))
        below, above = np.maximum(x - half, found[0]), np.minimum(x + half, found[-1])
    return Contrast("per unit", below, above, width=np.where(above > below, above - below, np.inf))


def phases(cycle: str, days: np.ndarray) -> dict[str, np.ndarray]:
    """For each month, weekday or time of day that these dates have: each row's date, moved to that phase."""
    stamps = pd.to_datetime(days[~np.isnan(days)], unit="D").round("s")
    if cycle == "week":
        monday = 4 + days % 1  # 5 January 1970, at the row's own time of day
        found = {calendar.day_name[day]: monday + day for day in sorted(set(stamps.day_of_week))}
    elif cycle == "year":
        middles = {calendar.month_name[month]: (month - 0.5) / 12 for month in sorted(set(stamps.month))}
        found = {month: np.full(len(days), CYCLES["year"] * share) for month, share in middles.items()}
    else:
        hours = pd.Series(stamps.hour).groupby(stamps.hour // HOURS).min()
        found = {f"{hour:02}:00": np.full(len(days), hour / 24) for hour in hours}
    return found or {"(missing)": days}
