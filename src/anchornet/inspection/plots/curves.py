"""Curves of survival and of incidence, and centile charts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREEN, GREY, HEIGHT, ORANGE, RED, WIDTH, canvas, clipped, styled, tick

COLOURS = (BLUE, ORANGE, GREEN, RED, *(colormaps["tab10"](index) for index in (4, 5, 6, 7, 8, 9)))


def survival(
    model: Mapping[str, pd.DataFrame], observed: Mapping[str, pd.Series], response: str, estimator: str
) -> Figure:
    figure, axes = canvas(clipped(response, 40), "share surviving")
    _curves(axes, model, observed, estimator)
    axes.set_ylim(0, 1.02)
    return figure


def incidences(
    causes: Mapping[str, tuple[Mapping[str, pd.DataFrame], Mapping[str, pd.Series]]], response: str
) -> Figure:
    lines = -(-len(causes) // 2)
    figure = Figure(figsize=(2 * WIDTH, lines * HEIGHT), layout="constrained")
    for at, (cause, curves) in enumerate(causes.items()):
        axes = styled(
            figure.add_subplot(lines, 2, at + 1), clipped(response, 40), f"cumulative incidence of {clipped(cause, 18)}"
        )
        _curves(axes, *curves, "Aalen-Johansen")
        axes.set_ylim(0)
    return figure


def _curves(axes: Axes, model: Mapping[str, pd.DataFrame], observed: Mapping[str, pd.Series], estimator: str) -> None:
    """A fitted curve has the columns time, share, lower and upper. An observed one is steps, indexed by time."""
    handles = []
    for (name, curve), colour in zip(model.items(), COLOURS, strict=False):
        axes.fill_between(curve["time"], curve["lower"], curve["upper"], color=colour, alpha=0.15, linewidth=0)
        handles += axes.plot(curve["time"], curve["share"], color=colour)
        if name in observed:
            axes.step(observed[name].index, observed[name], where="post", color=colour, linewidth=0.8)
    labels = [tick(name, 28) for name in model]
    if observed:
        handles += axes.step([], [], color=GREY, linewidth=0.8)
        labels.append(f"steps: {estimator}")
    axes.legend(handles, labels, frameon=False, fontsize="small")


def centiles(
    x: np.ndarray, quantiles: np.ndarray, levels: np.ndarray, y: np.ndarray | None, column: str, response: str
) -> Figure:
    figure, axes = canvas(clipped(column, 40), clipped(response, 40))
    if y is not None:
        axes.plot(x, y, ".", color=GREY, markersize=3, alpha=0.5, markeredgewidth=0)
    order = np.argsort(x, kind="stable")
    for at in np.argsort(-levels):
        colour = "black" if levels[at] == 0.5 else colormaps["coolwarm"](0.8 * levels[at] + 0.2 * (levels[at] > 0.5))
        axes.plot(x[order], quantiles[order, at], color=colour, linewidth=1.2, label=f"{100 * levels[at]:g}%")
    axes.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
