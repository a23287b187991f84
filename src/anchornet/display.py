"""Results as a terminal and as a notebook show them. A sentence is never broken: the window wraps it."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypeAlias

import pandas as pd


class Heading(str):
    pass


# A paragraph, whose lines are kept; a heading; or a table whose cells are ready to show.
Section: TypeAlias = str | pd.DataFrame


def as_text(blocks: Iterable[Section]) -> str:
    def shown(block: Section) -> str:
        if isinstance(block, pd.DataFrame):
            # One space apart, headings of several words would run together.
            return block.to_string(col_space={name: len(str(name)) + 2 for name in block})
        return f"{block}\n{'-' * len(block)}" if isinstance(block, Heading) else block

    return "\n\n".join(map(shown, blocks))


def as_html(blocks: Iterable[Section]) -> str:
    def shown(block: Section) -> str:
        if isinstance(block, pd.DataFrame):
            return block.to_html(border=0)
        text = html.escape(block).replace("\n", "<br>")
        return f"<h4>{text}</h4>" if isinstance(block, Heading) else f"<p>{text}</p>"

    # Without those classes a notebook would read a column such as "$ spent" as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(shown, blocks))}</div>'


class Shown(ABC):
    """A result that a prompt shows as text, and a notebook with its tables as tables."""

    @abstractmethod
    def _sections(self) -> list[Section]: ...

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


def cells(table: pd.DataFrame, digits: int = 4, missing: str = "") -> pd.DataFrame:
    """The table with its numbers as text."""
    return table.map(lambda value: missing if pd.isna(value) else number(value, digits))


def records(table: pd.DataFrame) -> list[dict]:
    """As JSON can hold them, with the index, and with None for a figure that is missing."""
    plain = table.reset_index().replace([math.inf, -math.inf], math.nan).astype(object)
    return (
        plain.map(lambda own: own if isinstance(own, int | float) else str(own))
        .astype(object)
        .where(plain.notna(), None)
        .to_dict("records")
    )


def number(value: object, digits: int = 3) -> str:
    """To so many digits, but a sum of money in full, and not as 1.2e+04."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:.{digits}g}"
