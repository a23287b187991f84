"""What a fit is made of: its gains by column, its groups' references, its components and its kernel."""

from statistics import NormalDist

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREY, HEIGHT, ORANGE, WIDTH, canvas, clipped, styled, tick

NAMED_GROUPS, SHOWN_GROUPS = 24, 300
PANEL = 2.6  # inches


def gains(bins: pd.DataFrame) -> Figure:
    """`bins` has the columns column, bin, gain and se."""
    figure, axes = canvas("gain, nats a row", "", height=max(3.4, 0.19 * len(bins) + 0.7))
    places = np.arange(len(bins)) + 0.6 * pd.factorize(bins["column"])[0]
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.errorbar(bins["gain"], places, xerr=2 * bins["se"], fmt="o", color=BLUE, markersize=4)
    names = [f"{tick(name, 18)}: {tick(part, 24)}" for name, part in bins[["column", "bin"]].to_numpy()]
    axes.set_yticks(places, names, fontsize="small")
    axes.invert_yaxis()
    return figure


def references(tables: list[pd.DataFrame], population: float, level: float) -> Figure:
    """A panel for each factor, whose table is indexed by group and has the means and their sds."""
    figure = Figure(figsize=(WIDTH, max(HEIGHT, PANEL * len(tables))), layout="constrained")
    for at, table in enumerate(tables, 1):
        ranks = np.linspace(0, len(table) - 1, min(len(table), SHOWN_GROUPS)).round().astype(int)
        shown = table.sort_values(table.columns[0]).iloc[ranks]
        part = f" ({len(shown)} of {len(table):,})" if len(shown) < len(table) else ""
        xlabel = f"{clipped(table.index.name, 30)}, in order of reference{part}"
        axes = styled(figure.add_subplot(len(tables), 1, at), xlabel, f"reference of {clipped(table.columns[0], 26)}")
        mean, margin = shown.iloc[:, 0], NormalDist().inv_cdf((1 + level) / 2) * shown.iloc[:, 1]
        axes.axhline(population, color=GREY, linewidth=0.8)
        axes.errorbar(ranks, mean, margin, fmt="o", color=BLUE, markersize=3, elinewidth=0.6)
        if len(table) <= NAMED_GROUPS:
            axes.set_xticks(ranks, [tick(name, 12) for name in shown.index], rotation=90, fontsize="small")
    return figure


def norms(table: pd.DataFrame) -> Figure:
    """`table` has the columns parameter, component, rms and dormant."""
    figure, axes = canvas("rms on the link scale", "")
    bars = axes.barh(range(len(table)), table["rms"], 0.6, color=np.where(table["dormant"], GREY, BLUE))
    labels = [
        f"{rms:.3g} dormant" if dormant else f"{rms:.3g}" for rms, dormant in table[["rms", "dormant"]].to_numpy()
    ]
    axes.bar_label(bars, labels, padding=3, fontsize="small")
    names = [f"{tick(name, 22)}: {part}" for name, part in table[["parameter", "component"]].to_numpy()]
    axes.set_yticks(range(len(table)), names, fontsize="small")
    axes.margins(x=0.35)
    axes.set_ylim(len(table), -1)
    return figure


def spectrum(values: np.ndarray, explained: np.ndarray) -> Figure:
    """Eigenvalues as shares of the trace, and the share of the response in the directions up to each."""
    figure, axes = canvas("direction of the kernel, by eigenvalue", "eigenvalue, share of the trace")
    ranks, right = np.arange(1, len(values) + 1), axes.twinx()
    axes.loglog(ranks, values, color=BLUE)
    axes.yaxis.label.set_color(BLUE)
    right.plot(ranks, explained, color=ORANGE)
    right.set_ylabel("share of the response so far", color=ORANGE)
    right.set_ylim(0, 1.02)
    right.spines["top"].set_visible(False)
    return figure


def warp(warped: np.ndarray, y: np.ndarray, name: str) -> Figure:
    figure, axes = canvas("warped scale, on which the fit is normal", clipped(name, 30))
    axes.plot(warped, warped, color=GREY, linewidth=0.8)
    axes.plot(warped, y, color=BLUE)
    return figure
