"""How a fitted quantity changes with one column."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from anchornet.figures import BLUE, HEIGHT, WIDTH, clipped, styled, tick

LINE = 0.2  # inches for each level
MARGIN = 0.8  # inches for an axis and its label


def effect_curves(curves: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """One plot below another, by their columns' names. Each curve has the columns value, mean, lower and upper."""
    least = HEIGHT if len(curves) == 1 else HEIGHT / 2
    heights = [HEIGHT if _is_ordered(curve) else max(least, LINE * len(curve) + MARGIN) for curve in curves.values()]
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    grid = figure.subplots(len(curves), squeeze=False, height_ratios=heights)
    for axes, (column, curve) in zip(grid[:, 0], curves.items(), strict=True):
        draw = _band if _is_ordered(curve) else _bars
        draw(axes, curve, clipped(column, 40), clipped(title, 40))
    return figure


def _is_ordered(curve: pd.DataFrame) -> bool:
    return pd.api.types.is_datetime64_any_dtype(curve["value"]) or pd.api.types.is_numeric_dtype(curve["value"])


def _band(axes: Axes, curve: pd.DataFrame, column: str, title: str) -> None:
    styled(axes, column, title)
    axes.fill_between(curve["value"], curve["lower"], curve["upper"], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(curve["value"], curve["mean"], color=BLUE, marker="o", markersize=3)
    if pd.api.types.is_datetime64_any_dtype(curve["value"]):
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))


def _bars(axes: Axes, curve: pd.DataFrame, column: str, title: str) -> None:
    styled(axes, title, column)
    places = range(len(curve))
    axes.hlines(places, curve["lower"], curve["upper"], color=BLUE, alpha=0.4, linewidth=4)
    axes.plot(curve["mean"], places, "o", color=BLUE)
    axes.set_yticks(places, [tick(value, 24) for value in curve["value"]])
    axes.set_ylim(len(curve) - 0.5, -0.5)
