"""The look that every figure shares."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#2166ac", "#d95f02", "#1b9e77", "#b2182b", "#6b7280"


def canvas(xlabel: str, ylabel: str, *, height: float = 3.4) -> tuple[Figure, Axes]:
    """A figure with one plot, made without pyplot so that it touches no global state."""
    figure = Figure(figsize=(5.0, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.set_xlabel(literal(xlabel))
    axes.set_ylabel(literal(ylabel))
    return figure, axes


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")
