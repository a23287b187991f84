"""A fit on the user's own rows: lift, and actual against expected."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREY, HEIGHT, ORANGE, WIDTH, clipped, styled, tick

LEVELS = 20  # in the plot of ratios, those with the most rows
ERRORS = 1.645  # standard errors in half of a 90% interval


def evaluation(deciles: pd.DataFrame, by: pd.DataFrame | None, coverage: pd.Series | None, quantity: str) -> Figure:
    count = 2 + (by is not None) + (coverage is not None)
    figure = Figure(figsize=(2 * WIDTH, HEIGHT * -(-count // 2)), layout="constrained")
    panels = (figure.add_subplot(-(-count // 2), 2, at + 1) for at in range(count))
    unit = f"{clipped(quantity, 24)} per {'unit of exposure' if 'exposure' in deciles else 'row'}"
    if quantity.startswith("rows of ") and "exposure" not in deciles:
        unit = f"share of {clipped(quantity.removeprefix('rows of '), 24)}"
    _lift(next(panels), deciles, unit)
    _calibration(next(panels), deciles, unit)
    if by is not None:
        _ratios(next(panels), by[by["rows"].rank(method="first", ascending=False) <= LEVELS])
    if coverage is not None:
        axes = styled(next(panels), "stated level of the interval", "share of rows inside it (by PIT)")
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        axes.plot(coverage.index, coverage, color=BLUE, marker="o", markersize=3)
    return figure


def _margin(table: pd.DataFrame) -> np.ndarray:
    """Below and above. Where no rate is negative, no bar reaches below zero."""
    margin, rates = ERRORS * table["ratio_se"] * table["expected_rate"].abs(), table["actual_rate"]
    return np.stack([np.minimum(margin, rates) if (rates >= 0).all() else margin, margin])


def _lift(axes: Axes, deciles: pd.DataFrame, unit: str) -> None:
    styled(axes, "decile of the prediction", unit)
    label = "actual, with 90% interval"
    axes.bar(
        deciles.index, deciles["actual_rate"], yerr=_margin(deciles), color=BLUE, alpha=0.5, ecolor=GREY, label=label
    )
    axes.plot(deciles.index, deciles["expected_rate"], color=ORANGE, marker="o", markersize=4, label="expected")
    axes.set_xticks(deciles.index)
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def _calibration(axes: Axes, deciles: pd.DataFrame, unit: str) -> None:
    styled(axes, f"expected {unit}", "actual")
    ends = deciles["expected_rate"].agg(["min", "max"])
    axes.plot(ends, ends, color=GREY, linewidth=0.8)
    axes.errorbar(deciles["expected_rate"], deciles["actual_rate"], _margin(deciles), fmt="o", color=BLUE, markersize=4)


def _ratios(axes: Axes, by: pd.DataFrame) -> None:
    styled(axes, "actual over expected, with 90% interval", clipped(by.index.name, 40))
    places = np.arange(len(by))
    axes.axvline(1, color=GREY, linewidth=0.8)
    axes.errorbar(by["ratio"], places, xerr=ERRORS * by["ratio_se"], fmt="o", color=BLUE, markersize=4)
    axes.set_yticks(places, [tick(name, 24) for name in by.index])
    axes.set_ylim(len(by) - 0.5, -0.5)
