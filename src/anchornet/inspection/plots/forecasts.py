"""Forecasts against what happened."""

import pandas as pd
from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREY, HEIGHT, WIDTH, clipped, styled, tick

PANEL = 2.0  # inches


def fans(series: dict[str, pd.DataFrame], response: str) -> Figure:
    """A panel for each series, with a fan from each origin. The tables are as `Backtest.rows`."""
    figure = Figure(figsize=(2 * WIDTH, max(HEIGHT, PANEL * len(series))), layout="constrained")
    for at, (name, rows) in enumerate(series.items(), 1):
        axes = styled(figure.add_subplot(len(series), 1, at), "", clipped(response, 24))
        axes.set_title(tick(name, 80), loc="left", fontsize="small")
        for origin, own in rows.groupby("origin"):
            fan = own.groupby("time")[["lower", "lower_50", "median", "upper_50", "upper"]].mean()
            axes.axvline(origin, color=GREY, linewidth=0.5)
            axes.fill_between(fan.index, fan["lower"], fan["upper"], color=BLUE, alpha=0.15, linewidth=0)
            axes.fill_between(fan.index, fan["lower_50"], fan["upper_50"], color=BLUE, alpha=0.3, linewidth=0)
            axes.plot(fan.index, fan["median"], color=BLUE, linewidth=0.8)
        axes.plot(rows["time"], rows["y"], ".", color="black", markersize=2.5)
    figure.suptitle("What happened, with the median and the 50% and 90% intervals from each origin", fontsize="medium")
    return figure
