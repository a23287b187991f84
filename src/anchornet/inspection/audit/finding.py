"""What each part of an audit reports."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from anchornet.errors import InputError


class Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[[], Figure]

    def __reduce__(self) -> tuple:
        """A pickle holds what is drawn, and not the rows that it is drawn from."""
        return Picture, (self.title, self.caption, partial(deepcopy, self.draw()))


@dataclass(frozen=True, eq=False)
class Finding:
    """A step of the protocol has the status passed, caveat, failed or skipped; any other part, reported or skipped."""

    status: str
    summary: str
    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    printout: str = ""  # a certificate in its own words
    vacuous: bool = False  # of a certificate that says nothing, so that the page gives its summary alone
    tie: bool = False

    @property
    def label(self) -> str:
        """The status as a reader sees it. A tie fails its step, but is no fault."""
        return "tie" if self.tie else self.status

    @property
    def ran(self) -> bool:
        return self.status != "skipped"

    def to_dict(self) -> dict[str, Any]:
        tables = {name: table.to_dict("records") for name, table in self.tables.items()}
        return plain({"status": self.status, "summary": self.summary, **self.values, **tables})


def skipped(reason: str) -> Finding:
    return Finding("skipped", reason)


def attempt(part: Callable[..., Finding], *arguments: Any) -> Finding:
    """A part that these rows or options do not allow is skipped, with the reason."""
    try:
        return part(*arguments)
    except InputError as error:
        return skipped(str(error))


def plain(value: Any) -> Any:
    """As JSON has it: lists, dicts and Python's own scalars, with None for a number that is not finite."""
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
