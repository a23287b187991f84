"""From a spec's formula and roles to the terms of one table."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from anchornet.data.columns import kind_of
from anchornet.errors import InputError, Notes
from anchornet.features import screening
from anchornet.features.blocks.place import coordinates
from anchornet.features.blocks.text import is_prose
from anchornet.features.clock import Clock
from anchornet.spec import by_parameter
from anchornet.spec.formula import Formula, Term, column, joined, parse, parse_term, quote, role_term, scored, written
from anchornet.spec.outcome import Outcome
from anchornet.spec.spec import OUTCOME_ROLES, Spec
from anchornet.spec.terms import Grouping, Terms

MAX_FACTORS = 8
_PIECE = re.compile(r"`[^`]*`|.", re.DOTALL)


def groupings(names: Sequence[str], columns: pd.Index) -> list[Grouping]:
    """Of these, "a/b" is a, and b within a. "a,b" is the two, as a list is. A column's own name stays whole."""
    found: dict[str, Grouping] = {}
    for name in (part for listed in names for part in _parts(listed, ",", columns)):
        terms = [role_term(part, columns) for part in _parts(name, "/", columns)]
        nested = (Grouping(tuple(terms[: depth + 1])) for depth in range(len(terms)))
        found |= {own.source: own for own in nested}
    if len(found) > MAX_FACTORS:
        raise InputError(f"group= names {len(found):,} factors; the limit is {MAX_FACTORS}. Give the columns' names.")
    return list(found.values())


def _parts(name: str, separator: str, columns: pd.Index) -> list[str]:
    """Split outside brackets and backticks."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(name):
        depth += {"(": 1, ")": -1}.get(piece, 0)
        parts[-1:] = [parts[-1], ""] if piece == separator and not depth else [parts[-1] + piece]
    return [name] if name in columns or len(parts) == 1 else [part.strip() for part in parts]


def roles(spec: Spec, columns: pd.Index) -> Terms:
    """With only those covariates that the formula names."""
    formula = parse(spec.formula)
    sources = {role: role_term(name, columns).source for role in OUTCOME_ROLES if (name := getattr(spec, role))}
    floor, ceiling = None, None
    if spec.censors and spec.family and spec.family.kind == "continuous":
        floor, ceiling = (end if math.isfinite(end) else None for end in spec.family.bounds)
    return Terms(
        outcome=Outcome(formula.response.source, floor=floor, ceiling=ceiling, **sources),  # type: ignore[arg-type]
        covariates=formula.added,
        varying=[role_term(name, columns) for name in spec.varying],
        groupings=groupings(spec.group_names, columns),
        time=None if spec.time is None else role_term(spec.time, columns),
    )


def label_columns(terms: Terms) -> set[str]:
    """The columns whose values are labels even if they look like numbers."""
    response = parse_term(terms.outcome.response)
    labelled = [term for term in (response, *terms.covariates) if term.categorical]
    labelled += terms.grouping_terms
    if terms.outcome.classes is not None:
        labelled.append(response)
    return {term.name for term in labelled if term.plain}


def covariates(spec: Spec, roles: Terms, frame: pd.DataFrame, notes: Notes) -> list[Term]:
    """The terms that feed the networks, with "." spelt out."""
    formula = parse(spec.formula)
    for name in (*roles.columns, *(name for term in formula.removed for name in term.columns)):
        column(name).evaluate(frame)
    for term in (*formula.added, *roles.varying):
        if set(term.columns) & set(formula.response.columns) and formula.response.plain:
            raise InputError(
                f"The response {formula.response.name!r} is also on the right of the formula. Take it out there."
            )
        if term.smooth and kind_of(term.evaluate(frame)) == "category":
            raise InputError(f"{term.source} needs numbers or dates, and {term.name!r} has levels.")
    terms = {term.name: term for term in formula.added}
    excluded = {term.name for term in (*formula.removed, *roles.varying)}
    if formula.dot:
        others = roles._replace(covariates=[]).columns
        taken = {*excluded, *terms, *others}
        free = [name for name in frame.columns if name not in taken]
        y = roles.outcome.values(frame)
        y = y.to_numpy() if y.dtype == float else np.where(y.isna(), np.nan, pd.factorize(y)[0])
        dropped = screening.identifiers(frame, [name for name in free if not is_prose(frame[name])], others, y)
        for name in dropped:
            notes.note(f"{name!r} looks like a row counter or identifier, and was left out. Name it to use it.")
        if roles.time:
            trends = screening.trends(frame, free, Clock.bare(roles.time, frame).read(frame, gaps=True))
            for name in trends:
                notes.note(f"{name!r} only counts the time, and was left to the drift. Name it to use it.")
            dropped += trends
        terms |= {name: column(name) for name in free if name not in dropped}
        for pair in () if spec.method.readable else coordinates(frame, [name for name in free if name not in dropped]):
            if (term := scored("place", *pair)).name not in excluded and not {*pair} & {*(spec.monotone or ())}:
                notes.note(
                    f"{pair[0]!r} and {pair[1]!r} were taken together, as {term.source}. Subtract that term to undo it."
                )
                terms[term.name] = term
    interacting = {part.name for parts in formula.products for part in parts}
    for name in [name for name, term in terms.items() if term.plain and not term.categorical]:
        if name not in excluded | interacting and is_prose(frame[name]):
            terms[name] = scored("text", name)
            notes.note(f"{name!r} was taken as free text. For levels, write C({quote(name)}).")
    if roles.time:  # the calendar and the drift stand for it
        excluded.add(roles.time.name)
    for term in (term for term in terms.values() if term.scored == "place" and term.name not in excluded):
        if lacking := excluded & {*term.columns}:
            raise InputError(f"{term.source} needs {min(lacking)!r} as a term, but it is removed or has a role.")
    return [term for name, term in terms.items() if name not in excluded]


def products(spec: Spec, covariates: Sequence[Term], notes: Notes) -> list[Sequence[Term]]:
    """The interactions that need inputs of their own."""
    found, names = parse(spec.formula).products, {term.name for term in covariates}
    if found and spec.method.interacts:
        listed = ", ".join(joined(parts).source for parts in found)
        notes.note(f"Method {spec.method.name!r} finds interactions itself, so it takes only the columns of {listed}.")
        return []
    for parts in found:
        if lacking := [part.name for part in parts if part.name not in names]:
            raise InputError(f"{joined(parts).source} needs {lacking[0]!r} as a term, but it is removed or has a role.")
    return list(found)


def spelt_out(spec: Spec, terms: Terms) -> Spec:
    """With the columns that "." stands for."""
    products = tuple(map(tuple, terms.products))
    text = written(Formula(parse_term(terms.outcome.response), tuple(terms.covariates), (), False, products))
    each = {name: by_parameter.spelt_out(own, terms.covariates) for name, own in (spec.formulas or {}).items()}
    return replace(spec, formula=text, formulas=each or None)
