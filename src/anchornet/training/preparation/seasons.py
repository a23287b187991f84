"""Which seasons a fit with time= has, and whether its method needs the calendar's inputs for them.

Those are up to 31, in which a network would otherwise fit noise.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
import torch

from anchornet.data.disclosure import FEW_ROWS
from anchornet.errors import InputError, Notes
from anchornet.families import Family
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model import scoring
from anchornet.model.problem import Problem
from anchornet.runtime import lottery
from anchornet.spec.spec import Spec
from anchornet.training.drift.residuals import Layer
from anchornet.training.preparation import pilots, problems

MOST_VALUES = 2**20  # of x in the linear tests
SMOOTHING = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # weights, from a constant level to the steps between neighbours
YEAR_ROWS = 200  # with fewer, the linear test misses too many seasons to decide on them alone
CHANCE = 0.01  # below which a linear test keeps the calendar
YEAR_CHANCE = 0.001  # the same for the year, whose test rests on few cycles, and so passes more often than it says
PERIODS = (4, 5, 7, 12, 24, 52)  # steps that numbers may count: quarters, working days, days, months, hours and weeks
PERIOD_ERRORS = 3.0  # standard errors by which changes one period apart must be alike


def settled(spec: Spec, encoder: Encoder, family: Family, source: Source, notes: Notes) -> tuple[Spec, Encoder]:
    """Networks are left out where they would have only one cycle to learn, which each series' own states do as well.

    That cycle then stays an input only for its zeros, since a closed day has no noise either.
    """
    spec, rows = replace(spec, without_networks=False), source.sample
    if (clock := encoder.clock) is None:
        return spec, encoder
    if not clock.date and clock.step:
        encoder = replace(encoder, clock=replace(clock, period=_period(rows, clock.step / clock.span)))
    elif clock.step > 1 and (named := next((item.term for item in encoder.covariates if item.term.country), None)):
        raise InputError(f"{named.source} needs rows of single days. Give the holidays in each step as a column.")
    if not spec.method.stops_early:
        return spec, encoder
    if encoder.has_calendar and not _is_bare(spec, encoder):
        kept = telling(spec, encoder, family, source)
        if kept != encoder.blocks[-1]:
            what, sign = ("year's cycle", "season") if kept else ("calendar", "weekday, season or hour")
            notes.note(f"The {what} of {spec.time!r} was left out, since no {sign} showed in the rows.")
            encoder = replace(encoder, blocks=[*encoder.blocks[:-1], *filter(None, [kept])])
    if not _is_bare(spec, encoder):
        return spec, encoder
    notes.note("Without columns there was nothing for networks to learn, so the drift is the whole forecast.")
    closes = encoder.has_calendar and family.kind != "label" and _has_closed_times(rows)
    return replace(spec, without_networks=True), encoder if closes else replace(encoder, blocks=[])


def _has_closed_times(rows: Rows) -> bool:
    """Whether the calendar, which is all of x, tells where y is zero."""
    zero = (rows.fields()["y"] == 0).double()
    tested = np.ones(rows.x.shape[1], dtype=bool)
    return bool(zero.sum() >= FEW_ROWS) and _Linear.of(replace(rows, y=zero), labelled=True).chance(tested) < CHANCE


def _is_bare(spec: Spec, encoder: Encoder) -> bool:
    single = all(isinstance(item, CalendarBlock) and item.cycles == 1 for item in encoder.blocks)
    return single and not encoder.slopes and spec.network is None


def _period(rows: Rows, step: float) -> int:
    """The one over which a series' changes are most alike, if clearly so. The likelihood tests it again."""
    finest = (
        np.zeros(len(rows), np.int64)
        if rows.group is None
        else max(rows.group.T.numpy(), key=lambda own: len(set(own)))
    )
    cells = Layer(finest, (rows.fields()["time"].numpy() / step).round())
    y, series = cells.total(rows.fields()["y"].numpy()) / np.bincount(cells.cell), cells.series
    later = np.flatnonzero((np.diff(series) == 0) & (np.diff(cells.time) == 1)) + 1
    ranks = pd.Series(y[later] - y[later - 1]).groupby(series[later]).rank(pct=True)
    changes = (ranks - ranks.groupby(series[later]).transform("mean")).to_numpy()
    keys, found = series[later] + 1j * cells.time[later], {0: PERIOD_ERRORS}

    def likeness(lag: int) -> float:
        at = np.searchsorted(keys, keys + 1j * lag).clip(max=len(keys) - 1)
        products = (changes * changes[at])[keys[at] == keys + 1j * lag]
        return float(products.sum() / max(np.linalg.norm(products), 1e-300))

    if len(keys):  # a slope makes the changes alike at every lag
        found |= {own: likeness(own) - max(min(likeness(own - 1), likeness(own + 1)), 0.0) for own in PERIODS}
    best = max(found, key=lambda own: found[own])
    return (
        min((own for own in PERIODS if best % own == 0 and found.get(own, 0) > 0.8 * found[best]), default=0)
        if best
        else 0
    )


def telling(spec: Spec, encoder: Encoder, family: Family, source: Source) -> CalendarBlock | None:
    """The part of the calendar that is to stay.

    A level that wanders would pass for a season, so the year's waves must show beside one. They also stay where single
    dates stand out, since networks find those by them. The rest go only if two ways of looking find nothing. The linear
    one is quick, and settles it for most real series. The pilot fit also sees a calendar that acts through the spread,
    or together with another column.
    """
    calendar, first = encoder.blocks[-1], encoder.spans[-1].start
    assert isinstance(calendar, CalendarBlock) and encoder.clock is not None
    rest = calendar.without_year() if source.rows >= YEAR_ROWS else calendar
    yearly = np.r_[np.zeros(first, dtype=bool), ~np.isin(calendar.names, rest.names)]
    others = (np.arange(len(yearly)) >= first) & ~yearly
    linear = _Linear.of(source.sample, labelled=family.kind == "label")
    if yearly.any() and min(linear.chance(yearly), linear.chance_of_dates(encoder.clock)) < YEAR_CHANCE:
        return calendar
    if not others.any():
        return None
    if linear.chance(others) < CHANCE:
        return rest
    rows, problem = source.subset(pilots.ROWS), problems.settled(spec, encoder, family, source)[1]
    blind, seeing = (replace(rows, x=rows.x * torch.from_numpy(~own)) for own in (yearly | others, yearly))
    idle = _held_out_nll(spec, problem, blind) <= _held_out_nll(spec, problem, seeing)
    return None if idle else rest


class _Solved(NamedTuple):
    rank: int
    errors: np.ndarray
    squares: np.ndarray
    restricted_deviance: float


def _least_squares(x: np.ndarray, y: np.ndarray) -> _Solved:
    slopes, _, rank, singular = np.linalg.lstsq(x, y, rcond=1e-6)  # x is in single precision
    squares = np.square(errors := y - x @ slopes).sum(0)
    deviance = (len(x) - rank) * np.log(squares.sum() + 1e-300) + 2 * np.log(singular[:rank]).sum()
    return _Solved(int(rank), errors, squares, float(deviance))


class _Linear(NamedTuple):
    """A regression of y's ranks, or of its classes, beside a random walk in each series.

    The errors of exponential smoothing are then independent. Its weight is that of restricted maximum likelihood.
    """

    time: np.ndarray
    x: np.ndarray
    y: np.ndarray
    solved: _Solved

    @classmethod
    def of(cls, rows: Rows, *, labelled: bool) -> "_Linear":
        assert rows.y is not None and rows.time is not None
        groups = [] if rows.group is None else list(rows.group.T.numpy())
        rows = rows[
            np.lexsort([lottery(rows.row.numpy(), 0), rows.time.numpy(), *groups])[-MOST_VALUES // rows.x.shape[1] :]
        ]
        x, y = rows.x.double().numpy(), np.asarray(rows.y)
        y = (y[:, None] == np.unique(y)[1:]).astype(float) if labelled else scipy.stats.rankdata(y)[:, None]
        x, found = np.column_stack([np.ones(len(x)), x]), []
        for weight in SMOOTHING:
            filtered = [scipy.signal.lfilter([1, -1], [1, weight - 1], own, axis=0) for own in (x, y)]
            found.append(cls(np.asarray(rows.time), filtered[0], filtered[1], _least_squares(*filtered)))
        return min(found, key=lambda own: own.solved.restricted_deviance)

    def chance(self, tested: np.ndarray) -> float:
        """Of the F test for these columns of x."""
        without = _least_squares(self.x[:, np.r_[True, ~tested]], self.y)
        added, free = self.solved.rank - without.rank, len(self.x) - self.solved.rank
        return _least_chance(without.squares, self.solved.squares, added, free)

    def chance_of_dates(self, clock: Clock) -> float:
        """Of the F test that a day's mean error has nothing to do with its date in the year."""
        days = pd.DataFrame(self.solved.errors).groupby(np.floor(clock.first + clock.span * self.time + 1e-6)).mean()
        dates = days.groupby(pd.to_datetime(days.index, unit="D").strftime("%m%d"))
        if clock.step > 1 or dates.ngroups == len(days):
            return 1.0
        about_all, about_own = (
            np.square(days - own).sum().to_numpy() for own in (days.mean(), dates.transform("mean"))
        )
        return _least_chance(about_all, about_own, dates.ngroups - 1, len(days) - dates.ngroups)


def _least_chance(before: np.ndarray, after: np.ndarray, added: int, free: int) -> float:
    """Over the classes, from the sums of squares before and after so many parameters were added."""
    if free < 1 or not added or not after.all():
        return 0.0
    return float(scipy.stats.f.sf((before / after - 1) * free / added, added, free).min(initial=1.0))


def _held_out_nll(spec: Spec, problem: Problem, rows: Rows) -> float:
    parts = pilots.predictions(spec, problem, rows)
    return -sum(float(held.weight @ scoring.log_likelihood(predictive, held)) for predictive, held in parts)
