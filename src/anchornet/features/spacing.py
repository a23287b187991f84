"""The grid on which some distinct times lie."""

import numpy as np

from anchornet.features.blocks.numbers import CYCLES

MONTH = CYCLES["year"] / 12
FINEST = 10  # steps in a usual gap, beyond which the times are uneven, and lie on a grid only by their rounding
ROUNDED = 0.05  # of a step, by which a number such as 2010.083 may miss it
WEEKEND = 4  # days by which a month's date may move, as its first working day does
MOST_STEPS = 2_016  # in a week whose closed steps are looked for: one every five minutes


def step_of(times: np.ndarray, *, whole: float) -> float:
    """0 if they lie on none. Times that are all multiples of `whole` may have no gap of a single step."""
    if not len(gaps := np.diff(times)):
        return 0.0
    counts = (gaps / whole).round()
    if counts.min() >= 1 and counts.max() < 2**53 and np.abs(gaps / whole - counts).max() < 1e-3:
        step = whole * float(np.gcd.reduce(counts.astype(np.int64)))
    else:
        step = float(gaps.sum() / (gaps / gaps.min()).round().sum())
    on_grid = np.abs(gaps / step - (gaps / step).round()).max() < ROUNDED
    return step if on_grid and np.median(gaps) <= FINEST * step else 0.0


def month_of(days: np.ndarray) -> np.ndarray:
    """Months since January 1970, from days since then."""
    known = np.isfinite(days)
    months = np.floor(np.where(known, days, 0)).astype("datetime64[D]").astype("datetime64[M]")
    return np.where(known, months.astype(float), np.nan)


def first_day(months: np.ndarray) -> np.ndarray:
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(float)


def months_of(days: np.ndarray) -> tuple[int, bool]:
    """The months in a step, or 0 unless each date has a month of its own and the same place in it; and whether that
    place is its end.
    """
    months = month_of(days)
    if len(days) < 2 or not np.diff(months).all():
        return 0, False
    since, left = np.floor(days) - first_day(months), first_day(months + 1) - 1 - np.floor(days)
    are_ends = bool(left.max() <= WEEKEND and np.ptp(left) <= np.ptp(since))
    if not are_ends and np.ptp(since) > WEEKEND:
        return 0, False
    return int(np.gcd.reduce(np.diff(months).astype(np.int64))), are_ends


def open_steps(days: np.ndarray, step: float) -> list[bool]:
    """Which steps of the week had rows, or of the day in a table of under two weeks. Empty if all did."""
    for length in (CYCLES["week"], CYCLES["day"]):
        count = length / (step or length)
        if 1 < count <= MOST_STEPS and abs(count - round(count)) < 1e-6 and np.ptp(days) > 1.5 * length:
            found = np.bincount(place_in(days, step, round(count)), minlength=round(count)) > 0
            return [] if found.all() else found.tolist()
    return []


def place_in(days: np.ndarray, step: float, count: int) -> np.ndarray:
    return np.floor(days / step + 1e-6).astype(np.int64) % count
