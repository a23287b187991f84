"""Roles that the table seems to call for, and that were not given. Without them a fit answers another question."""

import re
from collections.abc import Iterator

import pandas as pd

from anchornet.data import periods
from anchornet.data.columns import kind_of
from anchornet.features.clock import FEWEST_TIMES
from anchornet.features.encoder import Encoder
from anchornet.spec.spec import Spec

LIFETIME = re.compile(r"(fu|f|p|surv\w*?)?_?(time|days|weeks|months|years|duration|tenure)|survival", re.I)
EVENT = re.compile(r"status|event|cens(or(ed)?)?|dead|death|died", re.I)
EXPOSURE = re.compile(r"expo(sure)?|person_?years", re.I)
MOST_ENDS = 4  # values of a column that says how lifetimes ended: censored, and a few causes
FILLED = 0.5  # of all the pairs of a series and a time, that a panel has at least


def warnings(spec: Spec, encoder: Encoder, frame: pd.DataFrame, *, units: bool, dates: bool) -> Iterator[str]:
    """`frame` has all the table's columns. `units` and `dates` are false where the user has ruled those out."""
    outcome, unused = encoder.outcome, [name for name in frame if name not in encoder.columns]
    if not spec.censors and LIFETIME.fullmatch(outcome.name):
        for name in (name for name in unused if EVENT.fullmatch(name) and _is_status(frame[name])):
            yield (
                f"Every {outcome.name!r} was taken as complete. If {name!r} says that some were cut short, give "
                f"event={name!r}; if not, drop that column."
            )
    if not spec.offset and not spec.weights:
        for name in (name for name in unused if EXPOSURE.fullmatch(name) and _is_positive(frame[name])):
            yield f"The fit ignores {name!r}. For a rate per unit, give offset='log({name})'; or drop that column."
    clock = encoder.clock
    if units and clock and not encoder.factors and (series := _series(frame, clock.term.evaluate(frame), unused)):
        yield (
            f"Each time has a row for each {series!r}, and all were taken as one series. To forecast each, give "
            f"group={series!r}; group=False pools them."
        )
    if dates and not clock:
        named = (term for term in encoder.terms.covariates if term.plain and not term.categorical)
        for term in (term for term in named if _is_periods(frame[term.name])):
            yield (
                f"{term.name!r} looks like months, quarters or weeks, but was taken as levels with no order. To "
                f"forecast, give time={term.name!r}; to keep the levels, write C({term.source})."
            )


def _is_status(values: pd.Series) -> bool:
    return 1 < values.dropna().astype(str).nunique() <= MOST_ENDS


def _is_positive(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.min() > 0 and values.nunique() > 1


def _is_periods(values: pd.Series) -> bool:
    return kind_of(values) == "category" and values.nunique() >= FEWEST_TIMES and periods.are_periods(values)


def _series(frame: pd.DataFrame, times: pd.Series, unused: list[str]) -> str | None:
    """The first column that tells each time's rows apart, and whose values come back at most times."""
    if times.is_unique:
        return None
    for name in unused:
        values = frame[name].astype(str)
        if (
            len(frame) >= FILLED * values.nunique() * times.nunique()
            and pd.MultiIndex.from_arrays([values, times]).is_unique
        ):
            return name
    return None
