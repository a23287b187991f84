"""From a recipe's formula and roles to the terms of one table."""

import math

import pandas as pd

from anchornet.data import screening
from anchornet.data.encoding.design import Terms
from anchornet.data.encoding.outcome import Outcome
from anchornet.data.formula import Term, column, parse, parse_term
from anchornet.errors import InputError, Notes
from anchornet.fitting.recipe import OUTCOME_ROLES, Recipe


def role_term(name: str, columns: pd.Index) -> Term:
    """A column's name as it stands, or else an expression such as log(exposure)."""
    return parse_term(name) if name not in columns and ("(" in name or "`" in name) else column(name)


def roles(recipe: Recipe, columns: pd.Index) -> Terms:
    """With only those covariates that the formula names."""
    formula = parse(recipe.formula)
    sources = {role: role_term(name, columns).source for role in OUTCOME_ROLES if (name := getattr(recipe, role))}
    floor, ceiling = None, None
    if (recipe.event or recipe.censored) and recipe.family and recipe.family.kind == "continuous":
        floor, ceiling = (end if math.isfinite(end) else None for end in recipe.family.bounds)
    return Terms(
        outcome=Outcome(formula.response.source, floor=floor, ceiling=ceiling, **sources),  # type: ignore[arg-type]
        covariates=formula.added,
        varying=[role_term(name, columns) for name in recipe.varying],
        group=role_term(recipe.group, columns) if recipe.group is not None else None,
    )


def label_columns(terms: Terms) -> set[str]:
    """The columns whose values are labels even if they look like numbers."""
    response = parse_term(terms.outcome.response)
    labelled = [term for term in (response, *terms.covariates) if term.categorical]
    if terms.group:
        labelled.append(terms.group)
    if terms.outcome.classes is not None:
        labelled.append(response)
    return {term.name for term in labelled if term.plain}


def covariates(recipe: Recipe, roles: Terms, frame: pd.DataFrame, notes: Notes) -> list[Term]:
    """The terms that feed the networks, with "." spelt out."""
    formula = parse(recipe.formula)
    for name in (*roles.columns, *(name for term in formula.removed for name in term.columns)):
        column(name).evaluate(frame)
    for term in (*formula.added, *roles.varying):
        if set(term.columns) & set(formula.response.columns) and formula.response.plain:
            raise InputError(f"The response {formula.response.name!r} is also on the right of the formula.")
    terms = {term.name: term for term in formula.added}
    excluded = {term.name for term in (*formula.removed, *roles.varying)}
    if formula.dot:
        others = roles._replace(covariates=[]).columns
        taken = {*excluded, *terms, *others}
        free = [name for name in frame.columns if name not in taken]
        dropped = screening.identifiers(frame, free, others)
        for name in dropped:
            notes.note(f"{name!r} looks like a row counter or identifier, and was left out. Name it to use it.")
        terms |= {name: column(name) for name in free if name not in dropped}
    return [term for name, term in terms.items() if name not in excluded]


def spelt_out(terms: Terms) -> str:
    return f"{terms.outcome.response} ~ {' + '.join(term.source for term in terms.covariates) or 1}"
