"""Held-out predictions against the truth, and their calibration."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREY, ORANGE, canvas, clipped, tick

CLASSES = 12  # in a confusion matrix, the commonest


def against_truth(bins: pd.DataFrame, response: str, centre: str) -> Figure:
    """`bins` has the columns predicted, lower and upper, and the truths' first quartile, centre (truth) and third."""
    figure, axes = canvas(f"predicted {centre}", clipped(response, 40))
    x = bins["predicted"]
    axes.fill_between(x, bins["lower"], bins["upper"], color=BLUE, alpha=0.15, linewidth=0, label="90% interval")
    axes.plot(x, x, color=GREY, linewidth=0.8)
    axes.vlines(x, bins["first"], bins["third"], color=BLUE, label="middle half of the truths")
    axes.plot(x, bins["truth"], "o", color=ORANGE, markersize=4, label=f"their {centre}")
    if bins["third"].isna().any() and (top := bins[["first", "truth", "third"]].max(axis=None)) > 0:
        axes.set_ylim(top=1.5 * top, bottom=min(0, bins["lower"].min()))  # intervals reach far beyond the follow-up
    axes.legend(frameon=False, fontsize="small", loc="upper left")
    return figure


def coverage(pits: Mapping[str, np.ndarray], weight: np.ndarray, tolerance: float) -> Figure:
    figure, axes = canvas("stated level of the interval", "held-out coverage minus level")
    levels = np.linspace(0, 1, 41)
    axes.axhspan(-tolerance, tolerance, color=GREY, alpha=0.12, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    for (name, pit), colour in zip(pits.items(), (BLUE, ORANGE), strict=False):
        held = (np.abs(pit - 0.5) <= levels[:, None] / 2) @ weight / weight.sum()
        axes.plot(levels, held - levels, color=colour, label=name)
    axes.margins(x=0, y=0.3)
    axes.legend(frameon=False, fontsize="small", ncols=2, loc="upper left")
    return figure


def pit_histogram(pits: Mapping[str, np.ndarray], weight: np.ndarray) -> Figure:
    figure, axes = canvas("predicted probability of a lower value (PIT)", "density")
    for (name, pit), colour in zip(pits.items(), (BLUE, ORANGE), strict=False):
        heights, edges = np.histogram(pit, 10, (0, 1), weights=weight, density=True)
        first = colour == BLUE
        axes.stairs(heights, edges, color=colour, fill=first, alpha=0.4 if first else 1, linewidth=1.5, label=name)
    axes.axhline(1, color=GREY, linewidth=0.8)
    axes.margins(x=0, y=0.25)
    axes.legend(frameon=False, fontsize="small", ncols=2, loc="upper left")
    return figure


def reliability(bins: pd.DataFrame, event: str) -> Figure:
    """`bins` has the columns fit, stated, observed and tolerance."""
    figure, axes = canvas(f"predicted probability {clipped(event, 32)}", "held-out frequency")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for (name, own), colour in zip(bins.groupby("fit", sort=False), (BLUE, ORANGE), strict=False):
        axes.errorbar(
            own["stated"],
            own["observed"],
            own["tolerance"],
            color=colour,
            marker="o",
            markersize=4,
            elinewidth=0.6,
            label=name,
        )
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.legend(frameon=False, fontsize="small", loc="upper left")
    return figure


def confusion(counts: np.ndarray, classes: Sequence[object]) -> Figure:
    """`counts` has a row for each true class, and a column for each predicted one."""
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:CLASSES])
    shares = (counts / counts.sum(1, keepdims=True).clip(1e-300))[np.ix_(shown, shown)]
    figure, axes = canvas("likeliest class", "true class")
    axes.grid(False)
    axes.pcolormesh(*[np.arange(len(shown))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        count, colour = counts[shown[row], shown[column]], "white" if share > 0.55 else "black"
        axes.text(column, row, f"{count:,.0f}", ha="center", va="center", color=colour, size=min(11, 70 / len(shown)))
    names = [tick(classes[index], 14) for index in shown]
    axes.set_xticks(range(len(shown)), names, rotation=45 * (sum(map(len, names)) > 36))
    axes.set_yticks(range(len(shown)), names)
    axes.invert_yaxis()
    return figure
