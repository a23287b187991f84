"""Stretches of time in which the response left its course once and came back, as in a lockdown or an outage.

Their rows are taken as missing (Hyndman and Rostami-Tabar 2025). Otherwise the calendar learns them as a season, and
the drift as a restless level. A running median finds them, since it follows a step that lasts and passes over a pulse.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
from numpy import ndarray

from anchornet.errors import Notes
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.numbers import CYCLES
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.training.preparation.table import TrainingTable

FEWEST_MOMENTS, MOST_MOMENTS = 36, 2_000  # beyond the second, neighbouring times are pooled
WINDOW = 1 / 3  # of the moments. An interruption is shorter than half of that
HARMONICS = 6  # of each cycle, which give each month its own value
ROUNDS = 15  # of reweighted least squares, towards the least absolute errors
CLEAR, EDGE = 5.0, 2.0  # robust sds that an interruption reaches, and at which it ends
SHORTEST = 2  # moments. The drift knows single outliers
DEPTH = 1.0  # of a series' own spread. The mean of many series is so steady that a harmless blip would be clear
MOST = 3  # more are in the nature of the series, and intervals must allow for them
MOVABLE = 0.1  # of a cycle, by which a feast such as Easter moves
ALIKE = 0.2  # of its size, from which another counts as its repeat
UNUSUAL = 2.0  # sds from its mean at which a column may be the cause
MAD = 1.4826  # the normal's sd over its median absolute deviation


def without_interruptions(
    table: TrainingTable, encoder: Encoder, rows: Rows, positions: ndarray, notes: Notes
) -> TrainingTable:
    """`positions` are those of the rows in the table."""
    for inside in _interruptions(encoder, rows):
        assert encoder.clock is not None
        times, at = encoder.clock.read(table.frame, gaps=True), positions[inside]
        left_out = table.keep & (times[at].min() <= times) & (times <= times[at].max())
        ends = encoder.clock.values(table.frame.iloc[at]).agg(["min", "max"]).astype(str)
        notes.warn(
            f"From {' to '.join(ends)}, {encoder.outcome.name!r} left its course and came back. Those "
            f"{left_out.sum():,} rows were left out, so forecasts assume that this does not recur. To keep them, add "
            "a column that marks them."
        )
        table = replace(table, keep=table.keep & ~left_out)
    return table


def _interruptions(encoder: Encoder, rows: Rows) -> list[ndarray]:
    """The rows of each, as a mask."""
    clock, time = encoder.clock, rows.time
    if clock is None or time is None or encoder.outcome.classes or rows.trials is not None or rows.hides_responses:
        return []
    times, moment = np.unique(time.numpy(), return_inverse=True)
    pools = np.arange(len(times)) // -(-len(times) // MOST_MOMENTS)
    moment = pools[moment]
    count, periods = np.bincount(moment), _periods(clock)

    def means(values: ndarray) -> ndarray:
        return pd.DataFrame(values).groupby(moment).mean().to_numpy()

    when, columns = means(time.numpy())[:, 0], means(_columns(encoder, rows))
    angles = 2 * np.pi * np.outer(times, [order / own for own in periods for order in range(1, HARMONICS + 1)])
    waves = pd.DataFrame(np.c_[np.cos(angles), np.sin(angles)]).groupby(pools).mean()
    design = np.c_[when, waves, columns]
    if len(when) < max(FEWEST_MOMENTS, 2 * design.shape[1]):
        return []
    level, errors = _level_and_errors(means(_standardised(rows))[:, 0], design)
    sd = MAD * np.quantile(np.abs(errors), (1 + design.shape[1] / len(when)) / 2)  # each column fits one moment exactly
    runs = [own for own in _runs(errors, sd) if np.median(count[own]) >= np.median(count) / 2]
    found = [
        own
        for own in runs
        if _comes_back(own, level + errors, max(CLEAR * sd, DEPTH))
        and not _recurs(own, _rivals(own, runs, errors), when, max(periods, default=0.0))
        and not (np.abs(columns[own].mean(0) - columns.mean(0)) > UNUSUAL * columns.std(0) + 1e-6).any()
    ]
    return [(own.start <= moment) & (moment < own.stop) for own in found] if len(found) <= MOST else []


def _periods(clock: Clock) -> list[float]:
    """In training spans."""
    year = CYCLES["year"] / clock.span
    return sorted({*(own.period for own in clock.cycles), *([year] if clock.date and year <= 1 else [])})


def _columns(encoder: Encoder, rows: Rows) -> ndarray:
    """All that is known of a row, but for its date."""
    pairs = zip(encoder.blocks, encoder.spans, strict=True)
    own = [at for block, span in pairs if not isinstance(block, CalendarBlock) for at in span]
    return np.column_stack([rows.x[:, own].double(), *(each for each in (rows.t, rows.offset) if each is not None)])


def _standardised(rows: Rows) -> ndarray:
    """The response within its series. Where it is never negative, by a logarithm that allows for zeros."""
    y = pd.Series(rows.fields()["y"].numpy())
    series = [np.zeros(len(y))] if rows.group is None else list(rows.group.T.numpy())
    if y.min() >= 0:
        y = np.log1p(10 * y / y.groupby(series).transform("mean")).fillna(0.0)
    y = y - y.groupby(series).transform("median")
    return (
        (y / (MAD * y.abs().groupby(series).transform("median"))).replace([np.inf, -np.inf], 0.0).fillna(0.0).to_numpy()
    )


def _level_and_errors(values: ndarray, design: ndarray) -> tuple[ndarray, ndarray]:
    """Of a running median beside a regression, by backfitting."""
    design, level, weight = np.c_[np.ones(len(values)), design], np.zeros(len(values)), np.ones(len(values))
    for _ in range(ROUNDS):
        weighted = design.T * weight
        rest = values - design @ np.linalg.lstsq(weighted @ design, weighted @ (values - level), rcond=1e-9)[0]
        level = scipy.ndimage.median_filter(rest, int(WINDOW * len(values)) | 1, mode="nearest")
        sizes = np.abs(rest - level)
        weight = 1 / np.maximum(sizes, max(MAD * np.median(sizes), 1e-6))
    return level, rest - level


def _runs(errors: ndarray, sd: float) -> list[slice]:
    """Of errors on one side, which somewhere stand clear."""
    each = (scipy.ndimage.find_objects(scipy.ndimage.label(side * errors > EDGE * sd)[0]) for side in (-1, 1))
    return [own for runs in each for (own,) in runs if np.abs(errors[own]).max() > CLEAR * sd]


def _comes_back(run: slice, values: ndarray, depth: float) -> bool:
    """Whether it lies beyond both of its ends. One that has not ended may be there to stay."""
    if run.start == 0 or run.stop == len(values) or run.stop - run.start < SHORTEST:
        return False
    before, after = values[run] - values[run.start - 1], values[run] - values[run.stop]
    return bool(((before * after > 0) & (np.minimum(np.abs(before), np.abs(after)) > depth)).sum() >= SHORTEST)


def _rivals(run: slice, runs: list[slice], errors: ndarray) -> list[slice]:
    """The others that are not far smaller."""
    return [own for own in runs if own != run and abs(errors[own].sum()) > ALIKE * abs(errors[run].sum())]


def _recurs(run: slice, others: list[slice], when: ndarray, period: float) -> bool:
    """Unless most other cycles were calm at that point, it may be a season."""
    if not period:
        return False
    first, last, cycles = when[run.start], when[run.stop - 1], np.arange(1, 1 / period + 1)
    shifts = np.array([own for own in period * np.r_[-cycles, cycles] if 0 <= (first + last) / 2 + own <= 1])
    restless = np.zeros(len(shifts), dtype=bool)
    for other in others:
        restless |= (when[other.start] <= last + shifts + MOVABLE * period) & (
            when[other.stop - 1] >= first + shifts - MOVABLE * period
        )
    return bool(2 * restless.sum() >= len(shifts))
