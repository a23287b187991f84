"""From a recipe and a table to what a method needs."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.data import screening
from anchornet.data.batches import MemorySource, Source
from anchornet.data.encoding.design import Design, covariates, on_rows
from anchornet.data.encoding.inputs import levels_of
from anchornet.data.encoding.outcome import Outcome
from anchornet.data.formula import Term, column, parse, parse_term
from anchornet.data.io import streaming
from anchornet.data.io.files import as_frame, is_parquet
from anchornet.errors import InputError, unknown
from anchornet.families import Family
from anchornet.fitting import response
from anchornet.fitting.recipe import ROLES, Recipe
from anchornet.methods import COMPONENTS, Problem
from anchornet.runtime import Runtime

SCREENED_ROWS = 20_000


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    design: Design
    settings: dict[str, Any]  # of the family
    problem: Problem
    source: Source
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def streamed_pieces(data: Any) -> list[streaming.Piece] | None:
    """The pieces of a Parquet file or folder that is too large to load."""
    if not isinstance(data, str | os.PathLike) or not is_parquet(Path(data).expanduser()):
        return None
    pieces = streaming.pieces_of(Path(data).expanduser())
    return pieces if sum(piece.rows for piece in pieces) >= streaming.STREAM_FROM else None


def prepare(recipe: Recipe, data: Any, runtime: Runtime, *, screen: bool = True) -> Prepared:
    notes: list[str] = []
    warnings: list[str] = []
    pieces = streamed_pieces(data) if recipe.method.streams else None
    frame = next(pieces[0].frames()) if pieces else as_frame(data)
    formula = parse(recipe.formula)
    roles = {role: role_term(getattr(recipe, role), frame) for role in ROLES if getattr(recipe, role) is not None}
    varying, group = [role_term(name, frame) for name in recipe.varying], roles.get("group")
    outcome = Outcome(
        formula.response.source, None, **{role: term.source for role, term in roles.items() if role != "group"}
    )
    values, groups, found = outcome.values(frame), None, None
    if pieces:
        listed = [group] * bool(group) + [formula.response] * response.has_classes(recipe, values)
        found = streaming.survey(pieces, partial(_usable_weight, outcome), [term for term in listed if term], runtime)
        frame, rows, usable = found.sample, found.rows, found.usable
        groups = levels_of(found.distinct[group.source]) if group else None
        values = outcome.typed(found.distinct.get(formula.response.source, formula.response.evaluate(frame)))
        notes.append(f"The table was streamed. Scaling and levels come from {len(frame):,} random rows.")
        keep = np.ones(len(frame), dtype=bool)
    else:
        keep = _usable_weight(outcome, frame) > 0
        rows, usable, values = len(frame), int(keep.sum()), values.where(keep)
    if usable < 2:
        raise InputError(f"A fit needs at least 2 rows with a response and a positive weight, and there are {usable}.")
    if usable < rows:
        why = "is missing or the weight is 0" if outcome.weights else "is missing"
        warnings.append(f"{rows - usable:,} row(s) where {outcome.name!r} {why} were left out.")
    family, classes = response.settle(recipe, values, outcome.name, warnings)
    outcome = replace(outcome, classes=classes)
    response.check_support(outcome, family, frame)
    terms = covariates(formula, [formula.response, *roles.values()], varying, frame, notes)
    design = on_rows(partial(Design.learn, outcome, terms, varying, group, notes=notes, groups=groups), frame, keep)
    if pieces and found:
        reader = streaming.Reader(pieces, design.columns, partial(response.observed, design, family))
        source: Source = streaming.ParquetSource(reader, found)
    else:
        source = MemorySource(replace(design.observed(frame), row=torch.arange(usable)))
    assert source.sample.y is not None
    y = source.sample.y.numpy()
    if np.ptp(y) == 0 and not outcome.trials:
        why = " (it has one class)" * bool(classes)
        raise InputError(f"The response {outcome.name!r} is constant{why}, so there is nothing to fit.")
    if source.sample.censored is not None and (source.sample.censored != 0).all():
        raise InputError(f"Every value of {outcome.name!r} is censored, so there is nothing to fit.")
    settings = family.settings_for(y, len(classes or ()))
    resolved = f"{formula.response.source} ~ {' + '.join(term.source for term in terms) or 1}"
    recipe = replace(recipe, formula=resolved, family=family, classes=tuple(classes) if classes else None)
    problem = _problem(recipe, design, family.configured(settings), source)
    if screen:
        _screen(design, problem, source, frame[keep], notes, warnings)
    return Prepared(recipe, design, settings, problem, source, notes, warnings)


def role_term(name: str, frame: pd.DataFrame) -> Term:
    """A column's name as it stands, or else an expression such as log(exposure)."""
    return parse_term(name) if name not in frame.columns and ("(" in name or "`" in name) else column(name)


def _usable_weight(outcome: Outcome, frame: pd.DataFrame) -> np.ndarray:
    return outcome.weight(frame) * outcome.values(frame).notna().to_numpy()


def _problem(recipe: Recipe, design: Design, family: Family, source: Source) -> Problem:
    response.check_roles(recipe, family)
    names = [item.name for item in family.parameters]
    for name in recipe.constant:
        if name not in names:
            raise unknown(f"parameter of {family.name!r} called", name, names)
    constant = [index for index, item in enumerate(family.parameters) if item.shared or item.name in recipe.constant]
    rows = source.sample
    assert rows.y is not None
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset.numpy()
    origin, unit = family.given(rows.trials).start(rows.y.numpy(), rows.weight.numpy(), offset)
    squarable = 1e-140 < (np.ptp(rows.y.numpy()) or 1) < 1e140
    if not (squarable and np.isfinite(origin).all() and np.isfinite(unit).all()):
        raise InputError(f"The values of {design.outcome.name!r} are too extreme for {family.name!r}. Rescale them.")
    level: list[int] = []
    if rows.group is not None:
        if len(design.groups) < 2:
            raise InputError(f"group={recipe.group!r} has one group, and pooling needs at least two.")
        steady = screening.constant_within(rows.x.numpy(), rows.group.numpy())
        level = [index for span in design.spans if steady[list(span)].all() for index in span]
    components = list(COMPONENTS if recipe.components is None else recipe.components)
    if rows.group is None or len(level) == len(design.names):
        components = [name for name in components if name == "additive"]
    return Problem(
        family, recipe.network, origin.tolist(), unit.tolist(), len(design.names), design.numeric, len(design.groups),
        level, [slope.mean for slope in design.slopes], constant, components, recipe.components is None,
    )  # fmt: skip


def _screen(
    design: Design, problem: Problem, source: Source, frame: pd.DataFrame, notes: list[str], warnings: list[str]
) -> None:
    chosen = slice(None, None, -(-len(frame) // SCREENED_ROWS))
    rows, frame, outcome = source.sample[chosen], frame.iloc[chosen], design.outcome
    assert rows.y is not None
    x = rows.x.numpy()
    notes += screening.duplicates(x, design.names)
    if problem.group_level:
        names = [
            item.term.name
            for item, span in zip(design.inputs, design.spans, strict=True)
            if span[0] in problem.group_level
        ]
        notes.append(
            f"Constant within groups: {', '.join(map(repr, names))}. "
            "Check unseen groups with by_group=True in an.compare."
        )
    notes += screening.collinear(x, design.inputs, design.spans)
    warnings += screening.leaks(design.inputs, frame, rows.y.numpy(), outcome.name, labels=outcome.classes is not None)
    if rows.censored is not None:
        name = parse_term(outcome.event or outcome.censored or "").name
        warnings += screening.leaks(design.inputs, frame, (rows.censored != 0).numpy(), name, labels=True)
