"""A monitor's evidence, row by row."""

import pandas as pd
from matplotlib.figure import Figure

from anchornet.figures import HEIGHT, RED, WIDTH, styled, tick


def paths(evidence: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(WIDTH, 1.3 * HEIGHT), layout="constrained")
    axes = styled(figure.add_subplot(), "rows so far", "evidence of a change")
    lines = [axes.plot(own.dropna().index, own.dropna(), linewidth=1.2)[0] for _, own in evidence.items()]
    alarm = axes.axhline(1, color=RED, linestyle="--", linewidth=1)
    axes.set_yscale("symlog", linthresh=1, linscale=2)
    axes.set_ylim(0, max(1.5, 1.2 * evidence.max().max()))
    axes.yaxis.set_major_formatter("{x:g}")
    names = [*(tick(name, 32) for name in evidence), "alarm"]
    figure.legend([*lines, alarm], names, loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return figure
