"""A formula for each parameter, beside one formula that has all of their terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from anchornet.errors import InputError
from anchornet.spec.formula import Formula, Term, parse, written

EXAMPLE = "{'mean': 'y ~ a + b', 'scale': '~ a'}"


def separated(formula: Any) -> tuple[str, dict[str, str] | None]:
    """The joint formula, and any parameter's own. Each of those gets the response, and the one that had it is first."""
    if not isinstance(formula, Mapping):
        return formula, None
    if not all(isinstance(name, str) and isinstance(text, str) and "~" in text for name, text in formula.items()):
        raise InputError(f"Formulas by parameter look like {EXAMPLE}.")
    whole = {name: text for name, text in formula.items() if not text.lstrip().startswith("~")}
    if len({parse(text).response.program for text in whole.values()}) != 1:
        raise InputError(f"The formulas must name one response between them, as in {EXAMPLE}.")
    response = parse(next(iter(whole.values()))).response.source
    each = whole | {name: f"{response} {text}" for name, text in formula.items() if name not in whole}
    return written(_joint([parse(text) for text in each.values()])), each


def _joint(each: list[Formula]) -> Formula:
    """Of two spellings of a column, such as age and s(age), the fuller one counts."""
    named = [term for own in each for term in own.added if term.name not in _names(own.removed)]
    added = {term.name: term for term in named} | {term.name: term for term in named if term.categorical or term.smooth}
    dotted = [_names(own.removed) for own in each if own.dot]
    unwanted = set.intersection(*dotted) - added.keys() if dotted else set()
    removed = {term.name: term for own in each for term in own.removed if term.name in unwanted}
    products = {frozenset(_names(parts)): parts for own in each for parts in own.products}
    spelt = (tuple(added.get(part.name, part) for part in parts) for parts in products.values())
    return Formula(each[0].response, (*added.values(),), (*removed.values(),), bool(dotted), (*spelt,))


def spelt_out(text: str, covariates: Sequence[Term]) -> str:
    """With those of the joint formula's terms that this one has."""
    own = parse(text)
    named = {term.name: term for term in own.added}
    kept = [
        named.get(term.name, term.unsmoothed)
        for term in covariates
        if term.name not in _names(own.removed) and (term.name in named or (own.dot and term.name in term.columns))
    ]
    return written(replace(own, added=tuple(kept), removed=(), dot=False))


def _names(terms: Sequence[Term]) -> set[str]:
    return {term.name for term in terms}
