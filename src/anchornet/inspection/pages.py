"""HTML pages, each with its figures inside it."""

import base64
import io
from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure


def render(template: str, filters: dict[str, Callable[[Any], str]] | None = None, /, **values: Any) -> str:
    """`template` is its path in this package."""
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"image": _image, **(filters or {})}
    return environment.get_template(template).render(**values)


def _image(figure: Figure) -> str:
    """Text stays text, so that the browser's fonts show any script. The fixed salt makes the bytes repeatable."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anchornet"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
