"""Rows that a fit never saw, and which new rows they stand for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from anchornet.data import labels
from anchornet.data.columns import words
from anchornet.data.overlap import UNLIKELY
from anchornet.errors import InputError, Notes
from anchornet.features import factors
from anchornet.features.rows import Rows
from anchornet.model.model import Model
from anchornet.spec.units import Units
from anchornet.training.preparation.prepared import records_of
from anchornet.training.report.report import Report

REMEDY = "Give rows that it never saw, or fit with reserve=, which sets some aside."
ON_TRUST = (
    "A model file holds no training row. It can tell only most of its table, or rows that are fitted clearly better "
    "than new ones, so beyond that it is taken on trust that the fit never saw these."
)


class Scope(NamedTuple):
    words: str  # completes "On ..."
    caveats: list[str]  # why nothing is proved, if so
    new_factor: int | None = None  # whose groups are the independent draws, where the rows are not


@dataclass(frozen=True, eq=False)
class Unseen:
    rows: Rows  # one for each record. `row` is its position in the table
    strange: np.ndarray  # those with a label that training lacked. They count as missed, and their y means nothing
    scope: Scope
    notes: list[str]
    warnings: list[str]
    refused: float  # the chance that honest rows would not have got so far, for which each promise makes up

    @property
    def units(self) -> np.ndarray:
        """Each row's independent draw, numbered from 0."""
        if self.scope.new_factor is None or self.rows.group is None:
            return np.arange(len(self.rows))
        return np.unique(self.rows.group[:, self.scope.new_factor], return_inverse=True)[1]

    @classmethod
    def of(cls, model: Model, report: Report, frame: pd.DataFrame, *, reserved: np.ndarray | None = None) -> "Unseen":
        """`reserved` marks the rows of the training table that were set aside at random. Others must show it."""
        if model.spec.censors:
            raise InputError(
                "Whether a censored row was predicted well is unknown, so this takes no censored fit. "
                "fit.evaluate estimates its scores."
            )
        known, strange = _with_known_labels(model, frame)
        rows, said = model.observed(known), Notes()
        if reserved is not None:
            rows = rows[reserved[rows.row]]
        if not len(rows):
            raise InputError(f"None of the unseen rows has a value of {model.encoder.outcome.name!r}.")
        records = records_of(model.encoder.terms, known.iloc[rows.row.numpy()])
        rows = rows[np.sort(records.first)]
        if records.copies:
            said.note(f"{records.describe_copies()}, and counted once.")
        caveats, refused = [], 0.0
        if reserved is None and (training := report.training):
            rows = training.without(known, rows, said, REMEDY)
            caveats, refused = training.caveats(model, rows, REMEDY), training.turned_away
            if training.matcher is None:
                said.note(ON_TRUST)
        if (strange := strange[rows.row]).any():
            said.warn(f"{strange.sum():,} unseen row(s) have a label that training lacked, and count as missed.")
        scope = _scope(model, report, rows, known, at_random=reserved is not None)
        return cls(rows, strange, scope._replace(caveats=scope.caveats + caveats), said.notes, said.warnings, refused)


def _with_known_labels(model: Model, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    outcome = model.encoder.outcome
    if outcome.classes is None:
        return frame, np.zeros(len(frame), dtype=bool)
    values = outcome.terms[0].evaluate(frame)
    codes = labels.codes(words(values), outcome.classes)
    if not (strange := codes == labels.UNSEEN).any() or not (codes >= 0).any():  # with none known, it is a mistake
        return frame, strange
    known = values.astype(object).where(~strange, values.iloc[int((codes >= 0).argmax())])
    return frame.assign(**{outcome.terms[0].columns[0]: known}), strange


def _scope(model: Model, report: Report, rows: Rows, frame: pd.DataFrame, *, at_random: bool) -> Scope:
    spec, caveats = model.spec, []
    if spec.time:
        caveats.append("rows in time order are not independent draws")
    if spec.weights:
        caveats.append("weighted rows are not independent draws")
    if report.training is None:
        caveats.append("this model file is too old to know its training rows")
    if report.updates:
        caveats.append("an updated fit cannot tell the rows that updated it from unseen ones")
    if report.serial and not at_random:
        caveats.append(f"the errors run on along {report.serial!r}")
    among = f" from the table's own range of {report.serial!r}" if report.serial and at_random else ""
    if spec.units and not spec.units.days:
        if at_random:
            among += f" of the table's own units, which are {spec.units.describe()}"
        elif not _are_apart(spec.units, frame.iloc[rows.row.numpy()]):
            caveats.append(f"{spec.units.describe()} are not independent")
    if rows.group is None:
        return Scope(f"new rows like these{among}", caveats)
    found = _among_groups(model, rows.group.numpy(), len(rows) / (len(rows) + report.rows), at_random=at_random)
    return Scope(found.words + among, caveats + found.caveats, found.new_factor)


def _are_apart(units: Units, frame: pd.DataFrame) -> bool:
    """Whether each row is seen to be of a unit of its own."""
    return set(units.columns) <= set(frame.columns) and len(np.unique(units.of(frame))) == len(frame)


def _among_groups(model: Model, group: np.ndarray, share: float, *, at_random: bool) -> Scope:
    """The rows are independent draws, or else one factor's groups were held out whole, and those are."""
    names, new = [repr(own.name) for own in model.encoder.factors], group >= model.problem.groups
    same = Scope(f"new rows of the same groups of {' and '.join(names)}, in the same proportions", [])
    if at_random:
        return same
    whole = min(np.flatnonzero(new.all(0)).tolist(), key=lambda at: len(np.unique(group[:, at])), default=None)
    caveats = []
    for at, name in enumerate(names):
        within = whole is not None and factors.lies_within(group[:, at], group[:, whole])
        largest = np.bincount(group[new[:, at], at]).max(initial=0)
        # Had the rows been split at random, would training have missed a group with so many?
        if not within and len(model.encoder.factors[at]) * share**largest < UNLIKELY:
            caveats.append(f"the rows that share a new group of {name} are not independent")
    if whole is None:
        return same._replace(caveats=caveats)
    return Scope(f"a random row of a new group of {names[whole]} like these", caveats, whole)


def equal_units(units: np.ndarray, weight: torch.Tensor) -> np.ndarray:
    """Weights under which a unit counts as 1 on average, however many rows it has."""
    return (weight / weight.mean()).numpy() / np.bincount(units)[units]
