"""From a spec and a table to what a method needs."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.data.readings import Origin, Reading, conform
from anchornet.data.records import Records
from anchornet.errors import DETAIL, InputError, Notes, Revealing
from anchornet.families import Family
from anchornet.features import factors, streaming
from anchornet.features.blocks.block import kind_of_term
from anchornet.features.blocks.levels import POOLED_FROM, level_codes, levels_of, note_lookalikes
from anchornet.features.clock import Clock, refuse_stray_times
from anchornet.features.encoder import Encoder, numbered_in
from anchornet.features.factors import Factor
from anchornet.features.observed import check_support, observed
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource, Source
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.spec.spec import Spec
from anchornet.spec.terms import Terms
from anchornet.spec.units import Units
from anchornet.training.folds.folds import units_for
from anchornet.training.methods import Method, method_of
from anchornet.training.preparation import (
    causes,
    formulas,
    guards,
    problems,
    response,
    seasons,
    strays,
    validation,
    weights,
)
from anchornet.training.preparation.blocks import learn_encoder
from anchornet.training.preparation.candidates import Candidates
from anchornet.training.preparation.choice import Choice
from anchornet.training.preparation.interruptions import without_interruptions
from anchornet.training.preparation.table import TrainingTable
from anchornet.training.preparation.validation import Validation

RARELY_TIED = 0.05  # where fewer streamed rows repeat by chance, rows that are alike can all be held out together


@dataclass(frozen=True)
class Prepared:
    spec: Spec
    encoder: Encoder
    settings: dict[str, Any]  # of the family
    problem: Problem
    source: Source  # its rows are records: see `Records`
    rows: int  # usable rows of the table, copies included
    positions: np.ndarray  # where each row of the source's sample stands in the table
    effective_rows: float  # how many independent rows of equal weight would tell as much
    frame: pd.DataFrame  # a row for each record; of a streamed table, for those of its sample
    weight: np.ndarray  # of those
    notes: Notes
    table: TrainingTable
    choice: Choice | None  # while the family is still to be picked. Until then a plain one stands in
    validation: Validation | None = None  # the user's own rows for stopping and calibration
    serial: str | None = None  # a column of dates along which the errors run on, where that could not become time=

    @property
    def method(self) -> Method:
        return method_of(self.spec)


def prepare(spec: Spec, data: Any, runtime: Runtime) -> Prepared:
    """For a refit, which finds nothing new about the table, and says nothing."""
    return settled(encoded(spec, data, runtime, screen=False))


def settled(prepared: Prepared) -> Prepared:
    """With the family picked, where that is still open."""
    encoder, source, notes = prepared.encoder, prepared.source, prepared.notes
    if prepared.choice:
        spec = replace(prepared.spec, family=(family := prepared.choice.pick(notes)), picked=True)
        settings, problem = problems.settled(spec, encoder, family, source)
        prepared = replace(prepared, spec=spec, settings=settings, problem=problem, choice=None)
    guards.check_offset(encoder, prepared.problem, source.sample, notes)
    return prepared


def encoded(
    spec: Spec,
    data: Any,
    runtime: Runtime,
    *,
    screen: bool = True,
    validating: Any = None,
    reserved: pd.DataFrame | None = None,
) -> Prepared:
    """The `reserved` rows serve only to keep themselves out of the validation rows."""
    whole = spec.time is not None or validating is not None
    notes, table = Notes(), TrainingTable.open(spec, data, runtime, whole=whole)
    table.report(notes)
    under = partial(_encoded, spec, runtime=runtime, screen=screen, validating=validating, reserved=reserved)
    prepared = under(table, deepcopy(notes))
    calm = without_interruptions(table, prepared.encoder, prepared.source.sample, prepared.positions, notes)
    return prepared if calm is table else under(calm, notes)


def _encoded(
    spec: Spec,
    table: TrainingTable,
    notes: Notes,
    *,
    runtime: Runtime,
    screen: bool,
    validating: Any,
    reserved: pd.DataFrame | None,
) -> Prepared:
    spec = causes.settled(spec, table.roles.outcome, table.frame, table.keep)
    family, classes = response.settle(table.as_asked(spec, notes), table.responses, table.roles.outcome.name, notes)
    note_lookalikes(table.roles.outcome.name, classes or [], notes)
    roles = table.roles._replace(
        outcome=replace(table.roles.outcome, classes=classes, causes=list(spec.causes or ()) or None)
    )
    check_support(roles.outcome, family, table.frame)
    terms = roles._replace(covariates=formulas.covariates(spec, roles, table.frame, notes))
    terms = terms._replace(products=formulas.products(spec, terms.covariates, notes))
    guards.check_monotone(spec.monotone or {}, terms, family, table.frame)
    readings = _readings(terms, table.frame[table.keep], notes)
    frame = conform(table.frame, readings)
    records = records_of(terms, frame[table.keep])
    spec = replace(spec, weight_type=weights.settled_type(spec, terms.outcome, records, notes))
    unit = table.weight_unit(records) if spec.weight_type == "sampling" else 1.0
    terms = terms._replace(outcome=replace(terms.outcome, weight_unit=unit))
    weight = records.weight / unit
    later = None
    if validating is not None:
        telling = {name: readings[name] for name in terms.telling}
        parts = [records.frame] if reserved is None else [records.frame, conform(reserved, readings)]
        own, later = pd.concat([part[list(telling)] for part in parts]), validation.read(validating, terms, readings)
        later = validation.apart_from(own, later, telling, notes, reserving=reserved is not None)
    groups, clock = numbered_in(frame, partial(_references, terms, table, later, notes), frame[table.keep])
    if spec.found_group:
        groups = [own.with_rare(frame[table.keep]) for own in groups]
    if clock and screen:  # a refit to the rows before some origin may end just after a long gap
        numbered_in(frame, partial(refuse_stray_times, clock), frame[table.keep])
        if later is not None:
            validation.refuse_stray_times(clock, frame[table.keep], later)
    pooled = numbered_in(frame, partial(_pooled, spec, terms, groups, table, runtime), records.frame)

    def learn(rows: pd.DataFrame) -> tuple[Encoder, Rows]:
        shares = weight if rows is records.frame else np.ones(len(rows))
        encoder = learn_encoder(
            terms,
            rows,
            shares,
            notes,
            readings=readings,
            tails=spec.method.tails,
            factors=groups,
            clock=clock,
            pooled=pooled,
        )
        encoder = replace(encoder, raw=[name for name in spec.monotone or () if name in encoder.columns])
        return encoder, encoder.observed(rows)

    encoder, sample = numbered_in(frame, learn, records.frame)
    sample = sample.weighted(torch.from_numpy(weight))
    source, positions = _source(table, encoder, family, sample, records, units_for(spec, records.frame))
    _check_variation(encoder, source.sample)
    if screen and spec.family is None and family.name == "normal":
        strays.refuse(source.sample, positions, encoder.outcome.name)
    guards.check_dot(spec.formula, encoder, notes)
    spec = formulas.spelt_out(spec, terms)
    spec, seasonal = seasons.settled(spec, encoder, family, source, notes)
    if seasonal.blocks != encoder.blocks:
        sample = seasonal.observed(records.frame).weighted(sample.weight)
        source = MemorySource(_with_units(sample, records.frame, units_for(spec, records.frame)))
    encoder = seasonal
    choice = None
    if spec.family is None and classes is None:
        values = np.append(table.kinds_of_response, [] if later is None else terms.outcome.y(later))
        choice = Choice(Candidates(spec, source.sample, values), encoder, source)
        family = choice.candidates.first[0] if spec.parameters else family
    settings, problem = problems.settled(spec, encoder, family, source)
    spec = replace(spec, family=family, classes=classes)
    if screen:
        guards.screen(encoder, problem, sample, records, notes)
    effective_rows = (
        source.weight if table.pieces or records.coarse else weight.sum() / np.average(weight, weights=weight)
    )
    return Prepared(
        spec=spec,
        encoder=encoder,
        settings=settings,
        problem=problem,
        source=source,
        rows=table.usable,
        positions=positions,
        effective_rows=float(effective_rows),
        frame=records.frame,
        weight=weight,
        notes=notes,
        table=table,
        choice=choice,
        validation=None if later is None else validation.encoded(later, encoder, problem.family, notes),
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
    times = [terms.time.name] if terms.time and terms.time.plain else []
    for name in labelled & origin.merged.keys():
        first, second = origin.merged[name]
        text = (
            f"{name!r} was read as numbers, which made {DETAIL} one label. If they differ, pass the "
            f"file's path, or read it with read_table(..., text=[{name!r}])."
        )
        notes.warn(Revealing.of(text, f"{first!r} and {second!r}", "two spellings"))
    return {
        name: Reading.learn(rows[name], origin, as_label=name in labelled, as_time=name in times)
        for name in terms.columns
    }


def _pooled(
    spec: Spec, terms: Terms, groups: list[Factor], table: TrainingTable, runtime: Runtime, rows: pd.DataFrame
) -> dict[str, list]:
    """The levels of each column that has many, where the method pools them. A user's own network sees x alone.

    A column that is constant within groups is not pooled, since the references already say what its rows would.
    """
    if not spec.method.pools_levels or spec.network is not None:
        return {}
    positions, many = [factor.positions(factor.grouping.evaluate(rows)) for factor in groups], []
    for term in (term for term in terms.covariates if kind_of_term(term, rows) == "category"):
        levels = levels_of(term.evaluate(rows))
        codes = level_codes(term.evaluate(rows), levels)
        if len(levels) > POOLED_FROM and not any(factors.lies_within(own, codes) for own in positions):
            many.append(term)
    return {source: levels_of(values) for source, values in table.listing(many, rows, runtime).items()}


def _source(
    table: TrainingTable, encoder: Encoder, family: Family, sample: Rows, records: Records, units: Units | None
) -> tuple[Source, np.ndarray]:
    if table.pieces is None:
        return MemorySource(_with_units(sample, records.frame, units)), np.flatnonzero(table.keep)[records.first]
    encode = partial(_encode_piece, encoder, family, units)
    columns = list(dict.fromkeys([*encoder.columns, *(units.columns if units else ())]))
    reader = streaming.Reader(table.pieces, columns, encode, by_content=records.tied < RARELY_TIED)
    weight = table.weight / encoder.outcome.weight_unit
    return streaming.ParquetSource(reader, table.frame, table.usable, weight), table.frame.index.to_numpy()


def _encode_piece(encoder: Encoder, family: Family, units: Units | None, frame: pd.DataFrame) -> Rows:
    """Levels and gaps that the sample missed are rare, and train as the average row."""
    rows = observed(encoder, family, conform(frame, encoder.readings))
    return _with_units(replace(rows, unknown=None), frame, units)


def _with_units(rows: Rows, frame: pd.DataFrame, units: Units | None) -> Rows:
    return rows if units is None else replace(rows, unit=torch.from_numpy(units.of(frame))[rows.row])


def _check_variation(encoder: Encoder, rows: Rows) -> None:
    outcome = encoder.outcome
    assert rows.y is not None
    if rows.y.min() == rows.y.max() and not outcome.trials and rows.upper is None:
        why = " (it has one class)" if outcome.classes else ""
        raise InputError(f"The response {outcome.name!r} is constant{why}, so there is nothing to fit.")
    if rows.censored is not None and (rows.censored.abs() == 1).all() and not _both_sides(rows):
        raise InputError(f"Every value of {outcome.name!r} is censored, so there is nothing to fit.")


def _both_sides(rows: Rows) -> bool:
    """Whether each row was examined once, and some had had their event by then while others had not."""
    return rows.upper is not None and rows.censored is not None and len(rows.censored.unique()) > 1
