"""What failed without stopping the work: numbers that came out undefined, and files that were not written."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")
_tally: ContextVar[Counter[str] | None] = ContextVar("tally", default=None)


class Setback(str):
    """A failure that is told in a sentence of its own, and not as a count of numbers."""


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """The failures of this thread within the block, by what failed."""
    tally: Counter[str] = Counter()
    token = _tally.set(tally)
    try:
        yield tally
    finally:
        _tally.reset(token)


def record(what: str, count: int) -> None:
    tally = _tally.get()
    if count and tally is not None:
        tally[what] += count


def received(result: T, tally: Counter[str]) -> T:
    """A result from another thread or process, whose failures now count here."""
    for what, count in tally.items():
        record(what, count)
    return result


def finite(values: Tensor, what: str, replacement: float = 0.0) -> Tensor:
    """`what` names the values in the plural, as the fit's notes will."""
    failed = ~values.isfinite()
    if not failed.any():
        return values
    if _tally.get() is not None:
        record(what, int(failed.sum()))
    return values.masked_fill(failed, replacement)
