"""How a fitted quantity changes with one column."""

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from anchornet.plots.style import BLUE, canvas
from anchornet.plots.text import clipped, tick


def effect_curve(curve: pd.DataFrame, column: str, title: str) -> Figure:
    """`curve` has the columns value, mean, lower and upper. Numbers and dates get a band, levels a bar each."""
    values, column, title = curve["value"], clipped(column, 40), clipped(title, 40)
    dates = pd.api.types.is_datetime64_any_dtype(values)
    if dates or pd.api.types.is_numeric_dtype(values):
        figure, axes = canvas(column, title)
        axes.fill_between(values, curve["lower"], curve["upper"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(values, curve["mean"], color=BLUE, marker="o", markersize=3)
        if dates:
            axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        return figure
    figure, axes = canvas(title, column, height=max(3.4, 0.2 * len(curve) + 0.8))
    places = range(len(curve))
    axes.hlines(places, curve["lower"], curve["upper"], color=BLUE, alpha=0.4, linewidth=4)
    axes.plot(curve["mean"], places, "o", color=BLUE)
    axes.set_yticks(places, [tick(value, 24) for value in values])
    axes.set_ylim(len(curve) - 0.5, -0.5)
    return figure
