"""The look that every figure shares."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#2166ac", "#d95f02", "#1b9e77", "#b2182b", "#6b7280"
WIDTH, HEIGHT = 5.0, 3.4  # inches


def canvas(xlabel: str, ylabel: str, *, height: float = HEIGHT) -> tuple[Figure, Axes]:
    """A figure with one plot, made without pyplot so that it touches no global state."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, styled(figure.add_subplot(), xlabel, ylabel)


def styled(axes: Axes, xlabel: str, ylabel: str) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.set_xlabel(literal(xlabel))
    axes.set_ylabel(literal(ylabel))
    return axes


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def clipped(text: object, length: int) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return shown if len(shown) <= length else shown[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def tick(text: object, length: int) -> str:
    """Clipped, and safe from being read as mathematics. `canvas` makes its own labels safe."""
    return literal(clipped(text, length))
