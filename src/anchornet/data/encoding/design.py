"""The design: everything learnt from a training table that turns any table into a batch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch

from anchornet.data import labels, screening
from anchornet.data.batches import Batch
from anchornet.data.columns import kind_of, words
from anchornet.data.encoding.inputs import Input, LevelInput, NumberInput, level_codes, levels_of
from anchornet.data.encoding.outcome import Outcome, complete, refuse
from anchornet.data.formula import Formula, Term, column, parse_term
from anchornet.errors import InputError

MAX_INPUTS = 10_000
T = TypeVar("T")


@dataclass(frozen=True)
class Slope:
    """A column t with a varying slope, as (t - origin) / scale. Two labels count as 0 and 1."""

    source: str
    origin: float
    scale: float
    mean: float  # of the scaled column
    levels: list | None

    @property
    def term(self) -> Term:
        return parse_term(self.source)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        if self.levels is None:
            return complete(self.source, frame, "a number, since its slope varies", np.isfinite)
        values = self.term.evaluate(frame)
        codes = labels.codes(values, self.levels)
        refuse(self.term.name, values, codes < 0, " or ".join(map(repr, self.levels)))
        return codes.astype(float)

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame, weight: np.ndarray, notes: list[str]) -> "Slope":
        values = term.evaluate(frame)
        levels = labels.distinct(words(values)) if kind_of(values) == "category" else None
        if levels is not None and len(levels) != 2:
            raise InputError(f"A varying slope needs numbers or two labels, and {term.name!r} has {len(levels)}.")
        t = cls(term.source, 0.0, 1.0, 0.0, levels).read(frame)
        if np.ptp(t) == 0:
            raise InputError(f"{term.name!r} is constant, so it cannot have a slope.")
        mean = float(np.average(t, weights=weight))
        scale = float(np.sqrt(np.average((t - mean) ** 2, weights=weight)))
        origin = mean if abs(mean) > 2 * np.ptp(t) else 0.0
        if origin:
            notes.append(f"{term.name!r} lies far from zero, so its slope pivots on its mean, {origin:.6g}.")
        if levels is not None:
            notes.append(f"The slope of {term.name!r} is that of {levels[1]!r} against {levels[0]!r}.")
        return cls(term.source, origin, scale, (mean - origin) / scale, levels)


class Encoding(NamedTuple):
    batch: Batch
    outside: np.ndarray  # rows with a value, level or group unlike any in training
    remarks: list[str]


@dataclass(frozen=True)
class Design:
    outcome: Outcome
    inputs: list[Input]
    slopes: list[Slope]
    group: str | None
    groups: list

    @cached_property
    def names(self) -> list[str]:
        """One for each column of x."""
        return [name for item in self.inputs for name in item.names]

    @cached_property
    def spans(self) -> list[range]:
        """The columns of x that each input fills."""
        ends = np.cumsum([len(item.names) for item in self.inputs]).tolist()
        return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @property
    def numeric(self) -> list[int]:
        return [span[0] for item, span in zip(self.inputs, self.spans, strict=True) if isinstance(item, NumberInput)]

    @property
    def columns(self) -> list[str]:
        """Every column of the table that the design reads."""
        terms = [*self.outcome.terms, *(item.term for item in self.inputs), *(slope.term for slope in self.slopes)]
        terms += [parse_term(self.group)] if self.group else []
        return list(dict.fromkeys(name for term in terms for name in term.columns))

    @cached_property
    def text_columns(self) -> list[str]:
        """The columns that held words in training. A few new rows of them may look like numbers or dates."""
        labelled: list[tuple[Any, Any]] = [
            (item.source, item.levels) for item in (*self.inputs, *self.slopes) if hasattr(item, "levels")
        ]
        labelled += [(self.group, self.groups), (self.outcome.response, self.outcome.classes)]
        return [parse_term(source).name for source, levels in labelled if labels.has_words(levels or ())]

    def encode(self, frame: pd.DataFrame, *, unseen: dict[str, int] | None = None) -> Encoding:
        """The covariates of every row. `unseen` numbers new groups, so that two tables can agree on them."""
        x = np.empty((len(frame), len(self.names)), dtype=np.float32)
        outside, remarks = np.zeros(len(frame), dtype=bool), []
        for item, span in zip(self.inputs, self.spans, strict=True):
            x[:, span.start : span.stop], strange, remark = item.encode(frame)
            outside |= strange
            remarks += [remark] * bool(remark)
        arrays = {"row": np.arange(len(frame)), "weight": np.ones(len(frame)), **self.outcome.exposure(frame)}
        if self.slopes:
            arrays["t"] = np.column_stack([(slope.read(frame) - slope.origin) / slope.scale for slope in self.slopes])
        if self.group:
            arrays["group"] = self._group_codes(frame, {} if unseen is None else unseen)
            new = arrays["group"] >= len(self.groups)
            outside |= new
            remarks += [f"{new.sum():,} row(s) are in a group unseen in training."] * bool(new.any())
        tensors = {name: torch.tensor(np.ascontiguousarray(array)) for name, array in arrays.items()}
        return Encoding(Batch(torch.from_numpy(x), **tensors), outside, remarks)

    def observed(self, frame: pd.DataFrame, *, unseen: dict[str, int] | None = None) -> Batch:
        """The rows that have a response and a positive weight. `row` keeps their positions in the frame."""
        y, weight = self.outcome.y(frame), self.outcome.weight(frame)
        keep = ~np.isnan(y) & (weight > 0)
        arrays = {"y": y, "weight": weight, "row": np.arange(len(y)), "censored": self.outcome.censoring(frame, keep)}
        fields = {name: torch.from_numpy(array[keep]) for name, array in arrays.items() if array is not None}
        return replace(on_rows(partial(self.encode, unseen=unseen), frame, keep).batch, **fields)

    def _group_codes(self, frame: pd.DataFrame, unseen: dict[str, int]) -> np.ndarray:
        values = parse_term(str(self.group)).evaluate(frame)
        codes = level_codes(values, self.groups)
        new = codes < 0
        keys = [labels.key(value) for value in values[new]]
        codes[new] = [unseen.setdefault(key, len(self.groups) + len(unseen)) for key in keys]
        return codes

    @classmethod
    def learn(
        cls,
        outcome: Outcome,
        terms: Sequence[Term],
        varying: Sequence[Term],
        group: Term | None,
        frame: pd.DataFrame,
        notes: list[str],
        groups: list | None = None,
    ) -> "Design":
        """Learn from rows that all have a response. `groups` overrides those found in them."""
        weight = outcome.weight(frame)
        inputs: list[Input] = []
        size = 0
        for term in terms:
            kind = "category" if term.categorical else kind_of(term.evaluate(frame))
            if kind == "category":
                item = LevelInput.learn(term, frame, weight, notes)
            else:
                item = NumberInput.learn(term, kind == "date", frame, weight, notes)
            if item is None:
                notes.append(f"{term.name!r} is constant or wholly missing, and was left out.")
                continue
            inputs.append(item)
            if (size := size + len(item.names)) > MAX_INPUTS:
                raise InputError(f"The columns and their levels make more than {MAX_INPUTS:,} inputs, the limit.")
        if size > len(frame):
            notes.append(f"There are more inputs ({size:,}) than rows ({len(frame):,}), so the prior matters much.")
        if group is not None and groups is None:
            groups = levels_of(group.evaluate(frame))
        if group is not None and labels.MISSING in (groups or []):
            notes.append(f"Rows where {group.name!r} is missing form one group.")
        slopes = [Slope.learn(term, frame, weight, notes) for term in varying]
        return cls(outcome, inputs, slopes, group.source if group else None, groups or [])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Design":
        inputs = [(LevelInput if "levels" in item else NumberInput)(**item) for item in record["inputs"]]
        slopes = [Slope(**slope) for slope in record["slopes"]]
        return cls(Outcome(**record["outcome"]), inputs, slopes, record["group"], record["groups"])


def on_rows(function: Callable[[pd.DataFrame], T], frame: pd.DataFrame, keep: np.ndarray) -> T:
    """function(frame[keep]), with a row's true number in an error."""
    if keep.all():
        return function(frame)
    try:
        return function(frame[keep])
    except InputError:
        function(frame)
        raise


def covariates(
    formula: Formula, roles: Sequence[Term], varying: Sequence[Term], frame: pd.DataFrame, notes: list[str]
) -> list[Term]:
    """The terms that feed the networks, with "." spelt out."""
    for term in (*formula.added, *formula.removed, *roles, *varying):
        term.evaluate(frame.head(0))
    terms = {term.name: term for term in formula.added}
    for term in (*formula.added, *varying):
        if set(term.columns) & set(formula.response.columns) and formula.response.plain:
            raise InputError(f"The response {formula.response.name!r} is also on the right of the formula.")
    excluded = {term.name for term in (*formula.removed, *varying)}
    if formula.dot:
        taken = excluded | set(terms) | {name for term in (*roles, *varying) for name in term.columns}
        for name in frame.columns:
            if name not in taken and screening.is_identifier(frame[name]):
                notes.append(f"{name!r} looks like a row counter or identifier, and was left out. Name it to use it.")
            elif name not in taken:
                terms[name] = column(name)
    return [term for name, term in terms.items() if name not in excluded]
