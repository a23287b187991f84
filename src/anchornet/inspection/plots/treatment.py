"""A treatment's effect, and how alike its arms are."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from anchornet.figures import BLUE, GREY, HEIGHT, ORANGE, WIDTH, clipped, styled, tick

INPUTS = 15  # in the plot of balance, the least alike


def study(
    effects: pd.DataFrame, quantity: str, propensity: np.ndarray, arms: Mapping[str, np.ndarray], balance: pd.DataFrame
) -> Figure:
    """`arms` has each one's weights over all the rows, the base first. `propensity` is of any other arm than that."""
    heights = [0.8 + 0.25 * len(effects), HEIGHT]
    figure = Figure(figsize=(2 * WIDTH, sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    axes = styled(top.add_subplot(), f"effect on the {clipped(quantity, 60)}", "")
    axes.hlines(range(len(effects)), effects["lower"], effects["upper"], color=BLUE, alpha=0.4, linewidth=4)
    axes.plot(effects["effect"], range(len(effects)), "o", color=BLUE)
    _by_name(axes, effects.index)
    _overlap(bottom.add_subplot(1, 2, 1), propensity, arms)
    _balance(
        bottom.add_subplot(1, 2, 2), balance.loc[balance[["before", "after"]].abs().max(axis=1).nlargest(INPUTS).index]
    )
    return figure


def _by_name(axes: Axes, names: pd.Index) -> None:
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(names)), [tick(name, 30) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)


def _overlap(axes: Axes, propensity: np.ndarray, arms: Mapping[str, np.ndarray]) -> None:
    styled(axes, f"propensity, as log odds against {clipped(next(iter(arms)), 24)}", "share of the arm")
    logits = special.logit(propensity)
    edges = np.linspace(min(logits.min(), -2), max(logits.max(), 2), 31)
    shares = (np.histogram(logits, edges, weights=own / own.sum())[0] for own in arms.values())
    shown = [axes.stairs(own, edges, fill=True, alpha=0.45) for own in shares]
    axes.legend(shown, [tick(name, 30) for name in arms], frameon=False, fontsize="small")


def _balance(axes: Axes, balance: pd.DataFrame) -> None:
    styled(axes, "difference between the arms, in sds", "")
    axes.plot(balance["before"], range(len(balance)), "o", color=ORANGE, fillstyle="none", label="as they are")
    axes.plot(balance["after"], range(len(balance)), "o", color=BLUE, label="weighted")
    _by_name(axes, balance.index)
    axes.legend(frameon=False, fontsize="small")
