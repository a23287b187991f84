"""The user's own rows for stopping and calibration, read as the training rows were."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from anchornet.data.io.files import as_frame
from anchornet.data.overlap import Neighbours
from anchornet.data.readings import Reading, conform
from anchornet.errors import InputError, Notes
from anchornet.families import Family
from anchornet.features import clock as clocks
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder, numbered_in
from anchornet.features.observed import observed
from anchornet.features.rows import Rows
from anchornet.spec.formula import column
from anchornet.spec.terms import Terms

FEWEST_ROWS = 10


class Validation(NamedTuple):
    frame: pd.DataFrame
    rows: Rows


@contextmanager
def _named() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the validation rows: {error}") from error


@_named()
def read(data: Any, terms: Terms, readings: dict[str, Reading]) -> pd.DataFrame:
    """Those with a response and a positive weight."""
    frame = conform(as_frame(data, readings), readings)
    for name in terms.columns:
        column(name).evaluate(frame)
    usable = terms.outcome.usable_weight(frame) > 0
    if usable.sum() < FEWEST_ROWS:
        raise InputError(f"{usable.sum()} have a response and a positive weight, and at least {FEWEST_ROWS} must.")
    if terms.time:
        numbered_in(frame, Clock.bare(terms.time, frame).read, frame[usable])
    return frame[usable]


@_named()
def apart_from(
    table: pd.DataFrame, rows: pd.DataFrame, readings: dict[str, Reading], notes: Notes, *, reserving: bool
) -> pd.DataFrame | None:
    """Without the table's own rows, which can neither stop a fit of themselves nor bring reserved rows into it.

    A proof leaves nothing to chance, so when `reserving` a row that only happens to be equal goes too.
    """
    overlap = Neighbours.of(table, readings).overlap(rows)
    is_table = overlap.matches.all() and len(rows) == len(table)
    if not overlap.matches.any() or (overlap.are_new_draws and not reserving and not is_table):
        return rows
    left = rows[~overlap.matches]
    instead = "" if len(left) >= FEWEST_ROWS else " Too few remain, so rows were held out as usual."
    notes.warn(f"{overlap.matches.sum():,} validation row(s) are in the table too, and were not used so.{instead}")
    return None if instead else left


@_named()
def refuse_stray_times(clock: Clock, training: pd.DataFrame, rows: pd.DataFrame) -> None:
    columns = list(clock.term.columns)
    clocks.refuse_stray_times(clock, pd.concat([rows[columns], training[columns]], ignore_index=True))


@_named()
def encoded(frame: pd.DataFrame, encoder: Encoder, family: Family, notes: Notes) -> Validation:
    """Levels and gaps that training lacks count as the average row."""
    notes.note(f"{len(frame):,} validation rows tuned or scored the fit. No weight was trained on them.")
    return Validation(frame, replace(observed(encoder, family, frame), unknown=None))
