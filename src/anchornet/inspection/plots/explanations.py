"""Each column's contribution to a prediction."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREY, ORANGE, canvas, clipped, tick

COLUMNS = 12  # the largest; the rest are summed
LINE, MARGIN = 0.28, 1.0  # inches
ROUNDING = 1e-6  # of the whole, below which a contribution is shown as 0
DOTS = 500


def contributions(table: pd.DataFrame, values: dict[str, str], title: str) -> Figure:
    """From the baseline to the prediction for one row, which has these `values`; for more, a dot for each row."""
    parts = table.iloc[:, 1:]
    parts = parts.iloc[:, np.argsort(-parts.abs().mean().to_numpy(), kind="stable")]
    names, amounts = list(parts.columns), parts.to_numpy()
    if len(table) == 1:
        names = [f"{clipped(name, 20)} = {values[name]}" if name in values else name for name in names]
    if len(names) > COLUMNS + 1:
        names = [*names[:COLUMNS], f"the other {len(names) - COLUMNS}"]
        amounts = np.column_stack([amounts[:, :COLUMNS], amounts[:, COLUMNS:].sum(1)])
    if len(table) == 1:
        return _waterfall(float(table.iloc[0, 0]), names, amounts[0], title)
    figure, axes = canvas(f"contribution to the {clipped(title, 36)}", "", height=MARGIN + LINE * len(names))
    axes.axvline(0, color=GREY, linewidth=0.8)
    shown = amounts[:DOTS]
    heights = np.arange(len(names)) + np.random.default_rng(0).uniform(-0.25, 0.25, shown.shape)
    axes.plot(shown.ravel(), heights.ravel(), "o", color=BLUE, alpha=0.4, markersize=3, markeredgewidth=0)
    axes.set_yticks(range(len(names)), [tick(name, 32) for name in names])
    axes.invert_yaxis()
    return figure


def _waterfall(baseline: float, names: list[str], amounts: np.ndarray, title: str) -> Figure:
    figure, axes = canvas(clipped(title, 48), "", height=MARGIN + LINE * (len(names) + 2))
    ends = baseline + np.r_[0, amounts.cumsum()]
    bars = axes.barh(np.arange(len(names)) + 1, amounts, left=ends[:-1], color=np.where(amounts > 0, ORANGE, BLUE))
    axes.bar_label(
        bars,
        [f"{amount:+.3g}" if abs(amount) > ROUNDING * np.ptp(ends) else "0" for amount in amounts],
        padding=3,
        fontsize="small",
    )
    axes.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, color=GREY, linewidth=0.8)
    axes.plot(ends[[0, -1]], [0, len(ends)], "o", color="black", markersize=5)
    labels = [f"baseline: {baseline:.4g}", *(tick(name, 36) for name in names), f"prediction: {ends[-1]:.4g}"]
    axes.set_yticks(range(len(labels)), labels)
    axes.use_sticky_edges = False
    axes.margins(x=0.2)
    axes.invert_yaxis()
    return figure
