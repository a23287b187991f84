"""Labels from a user's table, which can be of any length."""

from anchornet.plots.style import literal


def clipped(text: object, length: int) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return shown if len(shown) <= length else shown[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def tick(text: object, length: int) -> str:
    """Clipped, and safe from being read as mathematics. `canvas` makes its own labels safe."""
    return literal(clipped(text, length))
