"""The error and the warning that users see, and the checks that several layers share."""

import difflib
import math
import numbers
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import takewhile

DETAIL = "\0"
LISTED = 30  # names in a message, which is enough for all the families
_SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)  # see `warned_once`


class InputError(ValueError):
    """A `ValueError` about the data or the options, which names its cause so that you can mend it.

    Example:
        >>> try:
        ...     fit.predict({"x": [1]})
        ... except an.InputError as error:
        ...     message = str(error)
    """


class FitWarning(UserWarning):
    """The result stands, but you should know something about it. The warning gives the remedy.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=an.FitWarning):
        ...     p = fit.predict(new)
    """


class Revealing(str):
    """A message that quotes one row's value or a rare name. A summary, a page, a file and a pickle get `public`."""

    public: str

    @classmethod
    def of(cls, template: str, detail: str, otherwise: str = "") -> "Revealing":
        """The detail goes in place of DETAIL."""
        message = cls(template.replace(DETAIL, detail))
        message.public = template.replace(DETAIL, otherwise)
        return message


def public(messages: Iterable[str]) -> list[str]:
    return [message.public if isinstance(message, Revealing) else message for message in messages]


def warn(message: str) -> None:
    """At the line of the user's own code that led here."""
    if (said := _SAID.get()) is not None:
        if message in said:
            return
        said.add(message)
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))  # noqa: SLF001
    inside = takewhile(lambda name: name.partition(".")[0] in ("anchornet", "contextlib"), frames)
    warnings.warn(str(message), FitWarning, stacklevel=1 + len(list(inside)))


@dataclass(frozen=True)
class Notes:
    """What a fit notices on its way. The summary shows it all, and `fit` also raises the warnings."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        self.notes.append(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that does not exist, with the nearest ones that do."""
    names = [str(item) for item in known]
    by_lower = {item.lower(): item for item in names}
    near = [by_lower[item] for item in difflib.get_close_matches(str(name).lower()[:200], by_lower)]
    if near:
        return InputError(f"There is no {kind} {name!r}. Did you mean {' or '.join(map(repr, near))}?")
    more = f" and {len(names) - LISTED:,} more" if len(names) > LISTED else ""
    return InputError(f"There is no {kind} {name!r}. Choose from {', '.join(map(repr, names[:LISTED]))}{more}.")


def check_whole(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def check_number(name: str, value: object, low: float = 0.0, high: float = math.inf, *, closed: bool = False) -> None:
    """Require low < value < high; `closed` admits low itself."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not (low < value < high or (closed and value == low)):  # type: ignore[operator]
        top = "" if math.isinf(high) else f" and below {high:g}"
        raise InputError(f"{name} must be a number {'of at least' if closed else 'above'} {low:g}{top}, not {value!r}.")


@contextmanager
def warned_once() -> Iterator[None]:
    """Within it, a message that several fits have about the same rows is given once."""
    token = _SAID.set(_SAID.get() if _SAID.get() is not None else set())
    try:
        yield
    finally:
        _SAID.reset(token)
