"""Quantile residuals: along the prediction and the columns, against the normal, and against each other."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from anchornet.data.columns import days, kind_of, numbers, words
from anchornet.figures import BLUE, GREY, HEIGHT, ORANGE, WIDTH, clipped, styled, tick

COLUMNS, ACROSS = 12, 3
BINS, BIN_ROWS = 10, 25  # the most along a number, and the fewest rows that each is meant to have
LEVELS = 12  # of a column, the commonest
POINTS = 2_000  # that are drawn. The lines rest on all the rows
CENTILES = (0.1, 0.5, 0.9)
ERRORS = 1.96  # in half of a 95% band


def residuals(values: np.ndarray, predicted: pd.Series, columns: pd.DataFrame, correlation: pd.DataFrame) -> Figure:
    names = list(columns)
    if len(names) > COLUMNS:
        names = sorted(names, key=lambda name: -_misfit(values, _binned(columns[name])[1]))[:COLUMNS]
    each = [own.droplevel(0).rename_axis(name) for name, own in correlation.groupby(level=0, sort=False)]
    lagged = [own[own.index > 0] for own in each if own.index.max() > 0]
    grouped = correlation.query("lag == 0").droplevel(1)
    lines = -(-(2 + len(lagged) + bool(len(grouped)) + len(names)) // ACROSS)
    figure = Figure(figsize=(2.2 * WIDTH, 0.8 * HEIGHT * lines), layout="constrained")
    panels = (figure.add_subplot(lines, ACROSS, at + 1) for at in range(lines * ACROSS))
    _against(first := next(panels), values, predicted)
    first.set_title("lines: centiles 10, 50 and 90, and their due", fontsize="small")
    _worm(next(panels), values)
    for own in lagged:
        _correlations(
            styled(next(panels), f"steps apart along {clipped(own.index.name, 24)}", "correlation"), own, own.index
        )
    if len(grouped):
        axes = styled(next(panels), "within groups of", "correlation")
        _correlations(axes, grouped, np.arange(len(grouped)))
        axes.set_xticks(range(len(grouped)), [tick(name, 16) for name in grouped.index])
    for name in names:
        _against(next(panels), values, columns[name])
    return figure


def _binned(column: pd.Series) -> tuple[np.ndarray, np.ndarray, list | None]:
    """Each row's place on the axis, its bin or else -1, and the names of any levels."""
    if (kind := kind_of(column)) == "category":
        shown = words(column).astype(object).fillna("(missing)").astype(str)
        levels = sorted(shown.value_counts().index[:LEVELS])
        codes = pd.Index(levels).get_indexer(shown)
        return np.where(codes < 0, np.nan, codes), codes, levels
    x = (days if kind == "date" else numbers)(column)
    known = pd.Series(x).where(np.isfinite(x))
    count = int(np.clip(known.count() // BIN_ROWS, 1, BINS))
    bins = known if known.nunique() <= count else np.ceil(known.rank(pct=True) * count)
    return known.to_numpy(), pd.factorize(bins, sort=True)[0], None


def _misfit(values: np.ndarray, bins: np.ndarray) -> float:
    """A chi-square of the bins' means and mean squares, in sds above its due."""
    parts = pd.DataFrame({"mean": values, "size": (values**2 - 1) / 2**0.5})[bins >= 0]
    each = (parts - parts.mean()).groupby(bins[bins >= 0])
    freedom = max(2 * (each.ngroups - 1), 1)
    return float(((each.sum() ** 2 / each.count()).sum().sum() - freedom) / (2 * freedom) ** 0.5)


def _against(axes: Axes, values: np.ndarray, column: pd.Series) -> None:
    styled(axes, clipped(column.name, 40), "residual")
    (x, bins, levels), random = _binned(column), np.random.default_rng(0)
    drawn, each = (
        random.permutation(len(x))[:POINTS],
        pd.DataFrame({"x": x, "y": values})[bins >= 0].groupby(bins[bins >= 0]),
    )
    points, centres = x[drawn] + (random.uniform(-0.25, 0.25, len(drawn)) if levels else 0), each["x"].median()
    if kind_of(column) == "date":
        points, centres = pd.to_datetime(points, unit="D"), pd.to_datetime(centres, unit="D")
    axes.plot(points, values[drawn], ".", color=BLUE, alpha=min(0.6, 12 / len(drawn) ** 0.5), markersize=3)
    for centile in CENTILES:
        axes.axhline(special.ndtri(centile), color=GREY, linewidth=0.8)
        axes.plot(
            centres, each["y"].quantile(centile), "_" if levels else ".-", color=ORANGE, markersize=14 if levels else 5
        )
    if levels:
        axes.set_xticks(range(len(levels)), [tick(name, 12) for name in levels])
    if kind_of(column) == "date" or sum(map(len, levels or ())) > 30:
        axes.tick_params("x", labelrotation=45)


def _worm(axes: Axes, values: np.ndarray) -> None:
    """A normal quantile plot less its diagonal (van Buuren and Fredriks 2001)."""
    styled(axes, "normal quantile", "residual less that").set_title("worm plot, with a 95% band", fontsize="small")
    count = len(values)
    ends = special.ndtri(0.5 / count)
    places = np.unique((special.ndtr(np.linspace(ends, -ends, POINTS)) * count).astype(int))
    shares = (places + 0.5) / count
    due = special.ndtri(shares)
    band = ERRORS * np.sqrt(2 * np.pi * shares * (1 - shares) / count) * np.exp(due**2 / 2)
    axes.fill_between(due, -band, band, color=GREY, alpha=0.2, linewidth=0)
    axes.plot(due, np.sort(values)[places] - due, ".", color=BLUE, markersize=3)


def _correlations(axes: Axes, table: pd.DataFrame, places: np.ndarray | pd.Index) -> None:
    axes.set_title("with the 95% band of chance", fontsize="small")
    axes.bar(places, 2 * ERRORS * table["sd"], 1.0, -ERRORS * table["sd"], color=GREY, alpha=0.2, linewidth=0)
    axes.vlines(places, 0, table["correlation"], color=BLUE)
    axes.plot(places, table["correlation"], "o", color=BLUE, markersize=3)
    axes.axhline(0, color=GREY, linewidth=0.8)
