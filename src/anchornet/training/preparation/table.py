"""The training table, whether it is loaded or streamed."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from anchornet.data.io.files import as_file, as_frame
from anchornet.data.io.parquet import Piece
from anchornet.data.readings import Reading
from anchornet.data.records import Records
from anchornet.errors import InputError, Notes
from anchornet.families.classes import Bernoulli
from anchornet.features import streaming
from anchornet.runtime import Runtime
from anchornet.spec.formula import Term, parse, parse_term
from anchornet.spec.outcome import Outcome
from anchornet.spec.spec import Spec
from anchornet.spec.terms import Terms
from anchornet.training.preparation import formulas, response


@dataclass(frozen=True, eq=False)
class TrainingTable:
    roles: Terms
    as_label: bool  # whether the spec says that the response is a label
    frame: pd.DataFrame  # the whole table, or a random part of a streamed one
    keep: np.ndarray  # its rows that have a response and a positive weight
    pieces: list[Piece] | None = None
    survey: streaming.Survey | None = None

    @classmethod
    def open(cls, spec: Spec, data: Any, runtime: Runtime, *, whole: bool = False) -> "TrainingTable":
        """A table that is wanted `whole` is never streamed."""
        as_label = response.has_classes(spec, numeric=True)
        pieces = streaming.streamed_pieces(data) if spec.method.streams and not whole else None
        frame = next(pieces[0].frames()) if pieces else _loaded(spec, data, as_label)
        roles = formulas.roles(spec, frame.columns)
        if spec.family is None and spec.censors and _are_lifetimes(roles.outcome, frame):
            roles = roles._replace(outcome=replace(roles.outcome, floor=0.0))
        if not pieces:
            return cls(roles, as_label, frame, roles.outcome.usable_weight(frame) > 0)
        listed: list[streaming.Listed] = [*roles.groupings]
        if response.has_classes(spec, numeric=roles.outcome.values(frame).dtype == np.float64):
            listed.append(parse_term(roles.outcome.response))
        else:
            listed.append(_Kinds(roles.outcome))
        survey = streaming.survey(pieces, roles.outcome.usable_weight, listed, runtime)
        return cls(roles, as_label, survey.sample, np.ones(len(survey.sample), dtype=bool), pieces, survey)

    @property
    def usable(self) -> int:
        return self.survey.usable if self.survey else int(self.keep.sum())

    @property
    def weight(self) -> float:
        return self.survey.weight if self.survey else float(self.roles.outcome.usable_weight(self.frame).sum())

    @property
    def responses(self) -> pd.Series:
        """Typed, and missing in the rows that are left out. For labels they include every class of the table."""
        term = parse_term(self.roles.outcome.response)
        if self.survey:
            return self.roles.outcome.typed(self.distinct(term), as_label=self.as_label)
        return self.roles.outcome.values(self.frame, as_label=self.as_label).where(self.keep)

    @property
    def kinds_of_response(self) -> np.ndarray:
        """Its numbers. For the rest of a streamed table, one number stands for each kind."""
        found = self.roles.outcome.y(self.frame)[self.keep]
        return np.append(found, self.survey.distinct[_Kinds.source]) if self.survey else found

    def as_asked(self, spec: Spec, notes: Notes) -> Spec:
        """With two numbers as two labels, where the family is left to the rows."""
        if response.has_classes(spec, numeric=self.responses.dtype == np.float64):
            return spec
        if not response.is_binary(spec, self.kinds_of_response):
            return spec
        notes.note(f"family='auto' picked 'bernoulli', since {self.roles.outcome.name!r} has only two values.")
        return replace(spec, family=Bernoulli())

    def distinct(self, term: streaming.Listed) -> Any:
        """A term's values in the usable rows. For groups and classes, none in the whole table is left out."""
        if self.survey and term.source in self.survey.distinct:
            return self.survey.distinct[term.source]
        return term.evaluate(self.frame)[self.keep]

    def listing(self, terms: list[Term], rows: pd.DataFrame, runtime: Runtime) -> dict[str, pd.Series]:
        """Each term's values in these rows; or in the whole of a streamed table, which takes another pass."""
        if self.pieces and terms:
            return streaming.survey(self.pieces, self.roles.outcome.usable_weight, terms, runtime).distinct
        return {term.source: term.evaluate(rows) for term in terms}

    def weight_unit(self, records: Records) -> float:
        """The sampling weight that counts as one row, so that the total is Kish's effective sample size."""
        if self.survey:
            return self.survey.squared_weight / self.survey.weight
        return float(np.average(records.weight, weights=records.weight / records.weight.max()))

    def report(self, notes: Notes) -> None:
        outcome, rows = self.roles.outcome, self.survey.rows if self.survey else len(self.frame)
        if self.usable < 2:
            raise InputError(
                f"A fit needs at least 2 rows with a response and a positive weight, and there are {self.usable}."
            )
        if self.survey:
            notes.note(f"The table was streamed. Scaling and levels come from {len(self.frame):,} random rows.")
        vacuous = int(outcome.vacuous(self.frame).sum())
        if vacuous:
            notes.note(f"{vacuous:,} row(s) are censored where {outcome.name!r} starts or ends, and so add nothing.")
        if left_out := rows - self.usable - vacuous:
            why = "is missing or the weight is 0" if outcome.weights else "is missing"
            notes.warn(f"{left_out:,} row(s) where {outcome.name!r} {why} were left out.")


@dataclass(frozen=True)
class _Kinds:
    """Numbers that a family's support cannot tell from the response's own."""

    source: ClassVar[str] = "~"  # which names no term
    outcome: Outcome

    def evaluate(self, frame: pd.DataFrame) -> pd.Series:
        y = self.outcome.y(frame)
        return pd.Series(np.select([y < 0, (y == 0) | (y == 1), y < 1, y % 1 == 0], [-0.5, y, 0.05, 1e9], 1.5))


def _are_lifetimes(outcome: Outcome, frame: pd.DataFrame) -> bool:
    """Never negative, and never known only to be 0 or less."""
    if outcome.values(frame).dtype != np.float64:
        return False
    y, sides = outcome.y(frame), outcome.censoring(frame, np.zeros(len(frame), dtype=bool))
    return not ((y < 0) | ((y == 0) & (sides == -1))).any()


def _loaded(spec: Spec, data: Any, as_label: bool) -> pd.DataFrame:
    """With a file's labels read so that 1.1 and 1.10 stay two. Only its columns show what "a/b" names."""
    formula = parse(spec.formula)
    names = [term.name for term in formula.added if term.categorical]
    if as_label or formula.response.categorical:
        names.append(formula.response.name)
    names += spec.group_names
    data = as_file(data) or data
    frame = as_frame(data, dict.fromkeys(names, Reading("label")))
    terms = (term for own in formulas.groupings(spec.group_names, frame.columns) for term in own.terms)
    if more := [term.name for term in terms if term.plain and term.name not in names]:
        return as_frame(data, dict.fromkeys(names + more, Reading("label")))
    return frame
