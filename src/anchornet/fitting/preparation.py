"""From a recipe and a table to what a method needs."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.data.batches import Batch, MemorySource, Source
from anchornet.data.encoding import factors
from anchornet.data.encoding.clock import Clock, refuse_stray_times
from anchornet.data.encoding.design import Design, Terms, kind_of_term, numbered_in
from anchornet.data.encoding.factors import Factor
from anchornet.data.encoding.levels import POOLED_FROM, level_codes, levels_of, note_lookalikes
from anchornet.data.io import streaming
from anchornet.data.readings import Origin, Reading, conform
from anchornet.data.records import Records
from anchornet.errors import DETAIL, InputError, Notes, Revealing, unknown
from anchornet.families import Family
from anchornet.families.flexible import Flexible
from anchornet.fitting import choice, formulas, guards, monotone, response, seasons, validation
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.training_table import TrainingTable
from anchornet.fitting.validation import Validation
from anchornet.methods import COMPONENTS, Problem
from anchornet.runtime import Runtime

RARELY_TIED = 0.05  # where fewer streamed rows repeat by chance, rows that are alike can all be held out together


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    design: Design
    settings: dict[str, Any]  # of the family
    problem: Problem
    source: Source  # its rows are records: see `Records`
    rows: int  # usable rows of the table, copies included
    positions: np.ndarray  # where each row of the source's sample stands in the table
    worth: float  # how many independent rows of equal weight would tell as much
    left_normal: bool  # whether "auto" made it normal without trying the flexible family
    frame: pd.DataFrame  # a row for each record; of a streamed table, for those of its sample
    weight: np.ndarray  # of those
    notes: Notes
    validation: Validation | None = None  # the user's own rows for stopping and calibration


def prepare(
    recipe: Recipe,
    data: Any,
    runtime: Runtime,
    *,
    screen: bool = True,
    validating: Any = None,
    reserved: pd.DataFrame | None = None,
) -> Prepared:
    """The `reserved` rows serve only to keep themselves out of the validation rows."""
    whole = recipe.time is not None or validating is not None
    notes, table = Notes(), TrainingTable.open(recipe, data, runtime, whole=whole)
    table.report(notes)
    family, classes = response.settle(recipe, table.responses, table.roles.outcome.name, notes)
    note_lookalikes(table.roles.outcome.name, classes or [], notes)
    roles = table.roles._replace(outcome=replace(table.roles.outcome, classes=classes))
    response.check_support(roles.outcome, family, table.frame)
    terms = roles._replace(covariates=formulas.covariates(recipe, roles, table.frame, notes))
    terms = terms._replace(products=formulas.products(recipe, terms.covariates, notes))
    monotone.check_columns(recipe.monotone or {}, terms, family, table.frame)
    readings = _readings(terms, table.frame[table.keep], notes)
    frame = conform(table.frame, readings)
    records = records_of(terms, frame[table.keep])
    unit = table.weight_unit(records) if recipe.weight_type == "sampling" else 1.0
    terms = terms._replace(outcome=replace(terms.outcome, weight_unit=unit))
    weight = records.weight / unit
    later = None
    if validating is not None:
        telling = {name: readings[name] for name in terms.telling}
        parts = [records.frame] if reserved is None else [records.frame, conform(reserved, readings)]
        own, later = pd.concat([part[list(telling)] for part in parts]), validation.read(validating, terms, readings)
        later = validation.apart_from(own, later, telling, notes, reserving=reserved is not None)
    groups, clock = numbered_in(frame, partial(_references, terms, table, later, notes), frame[table.keep])
    if clock and screen:  # a refit to the rows before some origin may end just after a long gap
        numbered_in(frame, partial(refuse_stray_times, clock), frame[table.keep])
        if later is not None:
            validation.refuse_stray_times(clock, frame[table.keep], later)
    pooled = numbered_in(frame, partial(_pooled, recipe, terms, groups, table, runtime), records.frame)

    def learn(rows: pd.DataFrame) -> tuple[Design, Batch]:
        shares = weight if rows is records.frame else np.ones(len(rows))
        design = Design.learn(
            terms,
            rows,
            shares,
            notes,
            readings=readings,
            tails=recipe.method.tails,
            factors=groups,
            clock=clock,
            pooled=pooled,
        )
        design = replace(design, held=[name for name in recipe.monotone or () if name in design.columns])
        return design, design.observed(rows)

    design, sample = numbered_in(frame, learn, records.frame)
    sample = sample.weighted(torch.from_numpy(weight))
    source, positions = _source(table, design, family, sample, records)
    _check_variation(design, source.sample)
    guards.check_dot(recipe.formula, design, notes)
    settings, problem = _settled(recipe, design, family, source)
    if seasons.is_idle(recipe, design, problem, source):
        notes.note(
            f"The calendar of {recipe.time!r} was left out, since no weekday, season or hour showed in the rows."
        )
        design = replace(design, inputs=design.inputs[:-1])
        sample = design.observed(records.frame).weighted(sample.weight)
        source = MemorySource(sample)
        settings, problem = _settled(recipe, design, family, source)
    evidence = None
    if picked := choice.is_open(recipe, numeric=classes is None):
        warp, flexible = _settled(recipe, design, Flexible(), source)
        if evidence := choice.Evidence.gather(recipe, problem, flexible, source):
            notes.note(evidence.describe())
            if evidence.prefers_flexible:
                family, settings, problem = Flexible(), warp, flexible
    left_normal = recipe.family is None and family.name == "normal"
    if left_normal:
        response.advise(recipe, table.responses, design.outcome.name, notes)
    picked = picked or recipe.picked
    recipe = replace(recipe, formula=formulas.spelt_out(terms), family=family, classes=classes, picked=picked)
    guards.check_offset(design, problem, sample, notes)
    if screen:
        guards.screen(recipe, design, problem, sample, records, notes)
    worth = source.weight if table.pieces or records.coarse else weight.sum() / np.average(weight, weights=weight)
    return Prepared(
        recipe=recipe,
        design=design,
        settings=settings,
        problem=problem,
        source=source,
        rows=table.usable,
        positions=positions,
        worth=float(worth),
        left_normal=left_normal and evidence is None,
        frame=records.frame,
        weight=weight,
        notes=notes,
        validation=None if later is None else validation.encoded(later, design, problem.family, notes),
    )


def records_of(terms: Terms, rows: pd.DataFrame) -> Records:
    """Of rows that all have a response and a positive weight."""
    if rows.empty:
        raise InputError(f"No row of the table has a value of {terms.outcome.name!r} and a positive weight.")
    y = pd.Series(terms.outcome.y(rows))
    return Records.of(rows, y, terms.describing, terms.outcome.weight(rows))


def _references(
    terms: Terms, table: TrainingTable, later: pd.DataFrame | None, notes: Notes, rows: pd.DataFrame
) -> tuple[list[Factor], Clock | None]:
    """The groups and the times that have references, which includes those of the validation rows."""
    clock = None
    if later is not None:
        rows = pd.concat([rows[terms.columns], later[terms.columns]], ignore_index=True)
    if terms.time:
        clock = Clock.learn(terms.time, rows)
    values = [table.distinct(own) if table.pieces else own.evaluate(rows) for own in terms.groupings]
    return factors.learn(terms.groupings, values, rows, notes), clock


def _readings(terms: Terms, rows: pd.DataFrame, notes: Notes) -> dict[str, Reading]:
    origin, labelled = Origin.of(rows), formulas.label_columns(terms)
    for name in labelled & origin.merged.keys():
        first, second = origin.merged[name]
        text = (
            f"{name!r} was read as numbers, which made {DETAIL} one label. If they differ, pass the "
            f"file's path, or read it with read_table(..., text=[{name!r}])."
        )
        notes.warn(Revealing.of(text, f"{first!r} and {second!r}", "two spellings"))
    return {name: Reading.learn(rows[name], origin, as_label=name in labelled) for name in terms.columns}


def _pooled(
    recipe: Recipe, terms: Terms, groups: list[Factor], table: TrainingTable, runtime: Runtime, rows: pd.DataFrame
) -> dict[str, list]:
    """The levels of each column that has many, where the method pools them. A user's own network sees x alone.

    A column that is constant within groups is not pooled, since the references already say what its rows would.
    """
    if not recipe.method.pools_levels or recipe.network is not None:
        return {}
    positions, many = [factor.positions(factor.grouping.evaluate(rows)) for factor in groups], []
    for term in (term for term in terms.covariates if kind_of_term(term, rows) == "category"):
        levels = levels_of(term.evaluate(rows))
        codes = level_codes(term.evaluate(rows), levels)
        if len(levels) > POOLED_FROM and not any(factors.lies_within(own, codes) for own in positions):
            many.append(term)
    return {source: levels_of(values) for source, values in table.listing(many, rows, runtime).items()}


def _source(
    table: TrainingTable, design: Design, family: Family, sample: Batch, records: Records
) -> tuple[Source, np.ndarray]:
    if table.pieces is None:
        return MemorySource(sample), np.flatnonzero(table.keep)[records.first]
    encode = partial(_encode_piece, design, family)
    reader = streaming.Reader(table.pieces, design.columns, encode, by_content=records.tied < RARELY_TIED)
    weight = table.weight / design.outcome.weight_unit
    return streaming.ParquetSource(reader, table.frame, table.usable, weight), table.frame.index.to_numpy()


def _encode_piece(design: Design, family: Family, frame: pd.DataFrame) -> Batch:
    """Levels and gaps that the sample missed are rare, and train as the average row."""
    return replace(response.observed(design, family, conform(frame, design.readings)), unknown=None)


def _check_variation(design: Design, rows: Batch) -> None:
    outcome = design.outcome
    assert rows.y is not None
    if rows.y.min() == rows.y.max() and not outcome.trials and rows.upper is None:
        why = " (it has one class)" if outcome.classes else ""
        raise InputError(f"The response {outcome.name!r} is constant{why}, so there is nothing to fit.")
    if rows.censored is not None and (rows.censored.abs() == 1).all() and not _both_sides(rows):
        raise InputError(f"Every value of {outcome.name!r} is censored, so there is nothing to fit.")


def _both_sides(rows: Batch) -> bool:
    """Whether each row was examined once, and some had had their event by then while others had not."""
    return rows.upper is not None and rows.censored is not None and len(rows.censored.unique()) > 1


def _settled(recipe: Recipe, design: Design, family: Family, source: Source) -> tuple[dict[str, Any], Problem]:
    """The family's settings, and the problem under them."""
    settings = family.settings_from(response.responses(source.sample, design.outcome.classes))
    return settings, _problem(recipe, design, family.configured(settings), source)


def _problem(recipe: Recipe, design: Design, family: Family, source: Source) -> Problem:
    response.check_roles(recipe, family)
    names = [item.name for item in family.parameters]
    for name in recipe.constant:
        if name not in names:
            raise unknown(f"parameter of {family.name!r} called", name, names)
    constant = [index for index, item in enumerate(family.parameters) if item.shared or item.name in recipe.constant]
    rows = source.sample
    assert rows.y is not None
    guards.refuse_wild_offset(design, family, rows)
    origin, unit = response.start(family, rows)
    squarable = 1e-140 < (np.ptp(rows.y.numpy()) or 1) < 1e140
    if not squarable or not all(map(math.isfinite, origin + unit)):
        raise InputError(f"The values of {design.outcome.name!r} are too extreme for {family.name!r}. Rescale them.")
    level: list[int] = []
    if rows.group is not None:
        steady = np.stack([factors.constant_within(rows.x.numpy(), codes) for codes in rows.group.T.numpy()])
        level = [index for span in design.spans if steady[:, list(span)].all(1).any() for index in span]
    components = list(COMPONENTS if recipe.components is None else recipe.components)
    if rows.group is None or len(level) == len(design.names):
        components = [name for name in components if name == "additive"]
    return Problem(
        family=family,
        network=recipe.network,
        origin=origin,
        unit=unit,
        inputs=len(design.names),
        numeric=design.numeric,
        groups=design.groups,
        group_level=level,
        slope_means=[slope.mean for slope in design.slopes],
        constant=constant,
        components=components,
        shrink=recipe.components is None,
        sampled=recipe.weight_type == "sampling" and recipe.weights is not None,
        levels=design.pooled_levels,
        starts=design.starts,
    )
