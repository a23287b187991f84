"""Formulas, parsed and interpreted here so that none can run code."""

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.columns import days, kind_of, numbers
from anchornet.data.readings import no_column
from anchornet.errors import InputError, unknown
from anchornet.spec import holidays

MAX_LENGTH = 200_000
MAX_NESTING = 30
MAX_ORDER = 4  # terms in one interaction

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in "log log2 log10 log1p exp sqrt abs sin cos tanh floor ceil".split()},  # noqa: SIM905
}
# Terms that are learnt from the response, with how many columns each takes.
SCORED = {"text": (1, "one column, as in text(notes)"), "place": (2, "two columns, as in place(latitude, longitude)")}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "**": np.power}
_NAME = r"\.?[^\W\d][\w.]*"
_TEXT = r"\"[\w -]*\"|'[\w -]*'"
_TOKEN = re.compile(
    rf"\s*(?:(?P<quoted>`(?:[^`]|``)*`)|(?P<text>{_TEXT})|(?P<name>{_NAME})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<symbol>\*\*|\S))"
)
_ARITHMETIC = "Join terms with +, or with : or * for an interaction. For arithmetic, write I(a / b)."
_HINTS = {
    **dict.fromkeys(("*", ":", "/", "^", "**"), _ARITHMETIC),
    "|": "Give groups as group=, and random slopes as varying=.",
    "`": "A backtick is not closed.",
}


@dataclass(frozen=True)
class Term:
    """A column, C(column), s(term), holidays(...), text(...), place(...) or arithmetic, as a postfix program."""

    source: str
    program: tuple[tuple[str, Any], ...]  # of (instruction, argument)
    categorical: bool = False
    smooth: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(argument for instruction, argument in self.program if instruction == "column"))

    @property
    def plain(self) -> bool:
        return len(self.program) == 1 and self.program[0][0] == "column"

    @property
    def name(self) -> str:
        return self.columns[0] if self.plain or self.scored == "text" else self.unsmoothed.source

    @property
    def unsmoothed(self) -> "Term":
        return parse_term(self.source[self.source.index("(") + 1 : -1]) if self.smooth else self

    @property
    def scored(self) -> str | None:
        """One of SCORED, if it is such a term."""
        return self.program[-1][1] if self.program[-1][0] == "scored" else None

    @property
    def country(self) -> tuple[str, ...] | None:
        """Whose holidays it names, if it does."""
        return self.program[1][1] if self.program[1:2] and self.program[1][0] == "holidays" else None

    def evaluate(self, frame: pd.DataFrame) -> pd.Series:
        for name in self.columns:
            if name not in frame.columns:
                raise no_column(name, frame)
        if self.plain or self.scored == "text":
            return frame[self.name]
        if self.scored:
            raise InputError(f"{self.source} has no one value, so it can only be a term on the right of the formula.")
        if self.country and self.source in frame.columns:  # as an effect sets it
            return frame[self.source]
        if self.country:
            if kind_of(dates := frame[self.columns[0]]) != "date" and dates.notna().any():
                raise InputError(f"{self.source} needs a column of dates, and {dates.name!r} holds none.")
            return pd.Series(holidays.names(days(dates), self.country), frame.index, name=self.source)
        stack: list[Any] = []
        missing = np.zeros(len(frame), dtype=bool)
        with np.errstate(all="ignore"):
            for instruction, argument in self.program:
                if instruction == "column":
                    stack.append(numbers(frame[argument]))
                    missing |= np.isnan(stack[-1])
                elif instruction == "number":
                    stack.append(argument)
                elif instruction == "call":
                    stack.append(FUNCTIONS[argument](stack.pop()))
                else:
                    stack[-2:] = [_OPERATORS[argument](*stack[-2:])]
        undefined = ~np.isfinite(stack[0]) & ~missing
        if undefined.any():
            raise InputError(
                f"{self.source} is undefined or infinite in row {undefined.argmax() + 1}. "
                "Mend that row, or change the term."
            )
        return pd.Series(stack[0], index=frame.index, name=self.source)


@dataclass(frozen=True)
class Formula:
    response: Term
    added: tuple[Term, ...]
    removed: tuple[Term, ...]
    dot: bool
    products: tuple[tuple[Term, ...], ...] = ()  # their parts are among `added`


def quote(name: str) -> str:
    return name if re.fullmatch(_NAME, name) else "`" + name.replace("`", "``") + "`"


def column(name: str) -> Term:
    return Term(quote(name), (("column", name),))


def scored(kind: str, *names: str) -> Term:
    return parse_term(f"{kind}({', '.join(map(quote, names))})")


def joined(parts: Sequence[Term]) -> Term:
    """An interaction, which has a name and columns but no one value."""
    return Term(":".join(part.source for part in parts), tuple(step for part in parts for step in part.program))


@lru_cache(maxsize=8192)
def parse_term(text: str) -> Term:
    parser = _Parser(text)
    term = parser.term()
    parser.expect("")
    return term


def role_term(name: str, columns: Container[str] = ()) -> Term:
    """A column's name as it stands, or else an expression such as log(exposure)."""
    return parse_term(name) if name not in columns and ("(" in name or "`" in name) else column(name)


def parse(text: str) -> Formula:
    if not isinstance(text, str):
        raise InputError(f"The formula comes first and is text, such as 'y ~ a + b', not a {type(text).__name__}.")
    if "~" not in text:
        raise InputError(f"A formula looks like 'y ~ a + b' or 'y ~ .', not {text[:60]!r}.")
    parser = _Parser(text)
    if (response := parser.term()).smooth:
        raise InputError("s() is for the right of the formula.")
    if parser.peek() == "+":
        raise InputError("This takes one response. For a sum, write I(a + b).")
    parser.expect("~")
    terms: dict[str, list[Term]] = {"+": [], "-": []}
    products: dict[str, dict[frozenset[str], tuple[Term, ...]]] = {"+": {}, "-": {}}
    sign, dot = parser.take("+", "-") or "+", False
    while sign:
        if sign == "+" and parser.take("."):
            dot = True
        elif parser.peek() in ("0", "1"):
            if (sign, parser.take("0", "1")) != ("+", "1"):
                raise InputError(
                    "The intercept cannot be removed, since every fit has one. Leave out the '- 1' or '+ 0'."
                )
        else:
            parts = parser.interaction()
            if len(parts) > 1 and any(part.scored or part.smooth for part in parts):
                raise InputError(
                    f"s(), text() and place() take no part in an interaction, as in {joined(parts).source[:40]}."
                )
            terms[sign] += map(column, parts[0].columns) if sign == "+" and parts[0].scored == "place" else ()
            terms[sign] += parts if sign == "+" or len(parts) == 1 else ()
            orders = range(2, len(parts) + 1) if sign == "+" else [len(parts)]
            subsets = (own for order in orders for own in combinations(parts, order))
            products[sign] |= {frozenset(part.name for part in own): own for own in subsets}
        sign = parser.take("+", "-")
    parser.expect("")
    kept = tuple(parts for key, parts in products["+"].items() if key not in products["-"])
    smooth = {term.name: term for term in terms["+"] if term.smooth}  # which stands for the plain term too
    return Formula(response, tuple(smooth.get(term.name, term) for term in terms["+"]), tuple(terms["-"]), dot, kept)


def split_responses(text: str) -> tuple[list[Term], str]:
    """Those left of the ~, and the text to its right."""
    parser = _Parser(text)
    responses = [parser.term()]
    while parser.take("+"):
        responses.append(parser.term())
    parser.expect("~")
    return responses, text[parser.tokens[parser.position - 1].end() :].strip()


def written(formula: Formula) -> str:
    """Since a:b:c brings a:b with it, one that is not wanted is removed."""
    added = [*formula.added, *(joined([part.unsmoothed for part in parts]) for parts in formula.products)]
    text = f"{formula.response.source} ~ {' + '.join(['.'] * formula.dot + [term.source for term in added]) or 1}"
    wanted = [{part.name for part in parts} for parts in formula.products]
    unwanted = (joined(parts) for parts in parse(text).products if {part.name for part in parts} not in wanted)
    return " - ".join([text, *(term.source for term in (*formula.removed, *unwanted))])


class _Parser:
    """Recursive descent over sums, products, signs, powers and calls, with a limit on the depth."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Try 'y ~ .'.")
        self.text = text
        self.tokens = list(_TOKEN.finditer(text.rstrip()))
        self.position = 0
        self.program: list[tuple[str, Any]] = []

    def peek(self, ahead: int = 0) -> str:
        at = self.position + ahead
        return self.tokens[at][0].strip() if at < len(self.tokens) else ""

    def take(self, *choices: str) -> str:
        found = self.peek() if self.peek() in choices else ""
        if found:
            self.position += 1
        return found

    def expect(self, symbol: str) -> None:
        if self.peek() != symbol:
            raise self.unexpected()
        self.position += 1

    def unexpected(self) -> InputError:
        if not self.peek():
            return InputError("The formula ends too soon: a column or a closing bracket is missing.")
        hint = _HINTS.get(self.peek(), "Put a name with spaces or signs in backticks: `my column`.")
        return InputError(f"Unexpected {self.peek()[:40]!r} at character {self.tokens[self.position].end()}. {hint}")

    def interaction(self) -> list[Term]:
        """One term, or several between colons or stars."""
        parts = [self.term()]
        while self.take(":", "*"):
            parts.append(self.term())
            if len(parts) > MAX_ORDER:
                raise InputError(f"An interaction can have up to {MAX_ORDER} terms.")
        if len({part.name for part in parts}) < len(parts):
            raise InputError(f"{joined(parts).source[:40]} repeats a term. For a square, write I(a ^ 2).")
        return parts

    def term(self) -> Term:
        start, self.program = self.position, []
        if self.peek() == "(":
            raise InputError(f"A term cannot start with a bracket. {_HINTS['|']} For arithmetic, write I(a + b).")
        call = self.peek() if self.peek(1) == "(" else ""
        if categorical := call in ("C", "factor", "holidays"):
            self.position += 1
        if call == "holidays":
            self.holidays()
        elif call in SCORED:
            self.scored(call)
        elif call == "s":
            self.smooth()
        else:
            self.atom(0)
        term = Term(
            self.text[self.tokens[start].start() : self.tokens[self.position - 1].end()].strip(),
            tuple(self.program),
            categorical,
            call == "s",
        )
        if not term.columns:
            raise InputError(f"The term {term.source[:40]} uses no column. A name that is a number needs backticks.")
        return term

    def holidays(self) -> None:
        self.expect("(")
        self.atom(0)
        place = []
        while self.take(","):
            place.append(self.peek().strip("\"'"))
            self.position += 1
        if [own for own, _ in self.program] != ["column"] or len(place) not in (1, 2) or not all(place):
            raise InputError('Holidays take a column of dates and a country, as in holidays(date, "US").')
        self.expect(")")
        self.program.append(("holidays", tuple(place)))

    def scored(self, kind: str) -> None:
        self.position += 2
        self.atom(0)
        while self.take(","):
            self.atom(0)
        count, wanted = SCORED[kind]
        if [own for own, _ in self.program] != ["column"] * count or len(set(self.program)) < count:
            raise InputError(f"{kind}() takes {wanted}.")
        self.expect(")")
        self.program.append(("scored", kind))

    def smooth(self) -> None:
        self.position += 2
        if self.peek() != "(":
            self.atom(0)
        if not self.take(")"):
            raise InputError("s() takes one column or term, as in s(age) or s(log(dose)). It finds its own knots.")

    def chain(self, depth: int, symbols: tuple[str, ...] = ("+", "-")) -> None:
        symbol = ""
        while True:
            if "+" in symbols:
                self.chain(depth, ("*", "/"))
            else:
                self.signed(depth)
            if symbol:
                self.program.append(("operator", symbol))
            if not (symbol := self.take(*symbols)):
                return

    def signed(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise InputError(f"The formula is nested more than {MAX_NESTING} deep.")
        if symbol := self.take("+", "-"):
            self.program.append(("number", 0.0))
        else:
            self.atom(depth)
            symbol = self.take("^", "**")
        if symbol:
            self.signed(depth + 1)
            self.program.append(("operator", symbol))

    def atom(self, depth: int) -> None:
        text = self.peek()
        kind = self.tokens[self.position].lastgroup if text else "symbol"
        if kind in ("symbol", "text") and text != "(":
            raise self.unexpected()
        self.position += 1
        if text == "(":
            self.chain(depth + 1)
            self.expect(")")
        elif kind == "number":
            self.program.append(("number", float(text)))
        elif kind == "name" and self.peek() == "(":
            function = text.removeprefix("np.")
            if function == "Surv":
                raise InputError("Put the time alone left of the ~, and name the status with event=.")
            if function == "offset":
                raise InputError("Give an offset as offset=, for example offset='log(exposure)'.")
            if function in (*SCORED, "s"):
                raise InputError(f"{function}() is a term of its own, and takes no part in arithmetic.")
            if function not in FUNCTIONS:
                raise unknown("function", text[:40], [*FUNCTIONS, "C", "s", "holidays", *SCORED])
            self.atom(depth)
            self.program.append(("call", function))
        else:
            self.program.append(("column", text[1:-1].replace("``", "`") if kind == "quoted" else text))
