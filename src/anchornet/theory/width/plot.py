"""Distances to the Gaussian process against width."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from anchornet.figures import BLUE, GREEN, GREY, ORANGE, RED, canvas

STYLES = {
    "published": (RED, "-"),
    "bound": (BLUE, "-"),
    "confident": (BLUE, "-."),
    "estimate": (BLUE, "--"),
    "coupling": (ORANGE, "o"),
    "lower": (GREEN, "-"),
}


def against_width(
    series: Mapping[str, tuple[str, Mapping[int, float]]], size: float, width: int | None, sup: bool
) -> Figure:
    """`series` maps each name in STYLES to a label and to distances by width."""
    figure, axes = canvas("width", f"W2 of the prior, {'sup norm' if sup else 'per point'}", height=4.0)
    axes.set(xscale="log", yscale="log")
    for name, (label, values) in series.items():
        if shown := {float(m): value for m, value in values.items() if value > 0}:
            colour, style = STYLES[name]
            axes.plot(list(shown), list(shown.values()), style, color=colour, markersize=4, label=label)
    if size:
        axes.axhline(size, color=GREY, linewidth=0.8, label="size of the output")
    if width:
        axes.axvline(width, color=GREY, linewidth=0.8, linestyle=":", label="this network")
    if axes.lines:
        figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return figure
