"""The design: everything learnt from a training table that turns any table into a batch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch

from anchornet.data import disclosure
from anchornet.data.batches import Batch
from anchornet.data.columns import kind_of, numbers
from anchornet.data.encoding import factors as grouping
from anchornet.data.encoding.clock import CalendarInput, Clock
from anchornet.data.encoding.factors import Factor, Grouping
from anchornet.data.encoding.inputs import Input, Remark
from anchornet.data.encoding.levels import LevelInput
from anchornet.data.encoding.numbers import NumberInput, Tails, beyond
from anchornet.data.encoding.outcome import Outcome
from anchornet.data.encoding.products import ProductInput, size_of
from anchornet.data.encoding.slopes import Slope
from anchornet.data.formula import Term, parse_term
from anchornet.data.io.files import as_frame
from anchornet.data.readings import Reading, conform
from anchornet.errors import InputError, Notes

MAX_INPUTS = 10_000
# By their names in a model file.
INPUTS: dict[str, type[Input]] = {
    "number": NumberInput,
    "level": LevelInput,
    "calendar": CalendarInput,
    "product": ProductInput,
}
T = TypeVar("T")


class Encoding(NamedTuple):
    batch: Batch
    outside: np.ndarray  # rows with a value, level or group unlike any in training
    remarks: list[Remark]


class Terms(NamedTuple):
    """What a design is to be learnt for."""

    outcome: Outcome
    covariates: Sequence[Term]
    varying: Sequence[Term]
    groupings: Sequence[Grouping]
    time: Term | None = None
    products: Sequence[Sequence[Term]] = ()  # of covariates

    @property
    def grouping_terms(self) -> list[Term]:
        return [term for own in self.groupings for term in own.terms]

    @property
    def columns(self) -> list[str]:
        return _columns([*self.outcome.terms, *self.covariates, *self.varying, *self.grouping_terms, self.time])

    @property
    def describing(self) -> list[str]:
        """The columns that tell one row from another, beside the response. A weight only says how often it occurs."""
        first = 0 if self.outcome.upper else 1  # an upper end stands in for a response that is missing
        roles = replace(self.outcome, weights=None).terms[first:]
        return _columns([*roles, *self.covariates, *self.varying, *self.grouping_terms, self.time])

    @property
    def telling(self) -> list[str]:
        """Those, and the response's."""
        return list(dict.fromkeys([*self.outcome.terms[0].columns, *self.describing]))


def _columns(terms: Sequence[Term | None]) -> list[str]:
    return list(dict.fromkeys(name for term in terms if term for name in term.columns))


@dataclass(frozen=True)
class Design:
    outcome: Outcome
    inputs: list[Input]
    slopes: list[Slope]
    factors: list[Factor]
    readings: dict[str, Reading]
    ranges: dict[str, list[float]]  # the least and the most of the offset and of each varying column, by their terms
    clock: Clock | None = None
    held: list[str] = field(default_factory=list)  # the monotone columns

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

    @cached_property
    def pooled(self) -> dict[int, LevelInput]:
        """The input of each column of `Batch.levels`, by its place among the inputs."""
        levelled = {at: item for at, item in enumerate(self.inputs) if isinstance(item, LevelInput)}
        return {at: item for at, item in levelled.items() if item.common is not None}

    @property
    def pooled_levels(self) -> list[int]:
        """As `Problem.levels`."""
        return [len(item.levels) - len(item.shown) for item in self.pooled.values()]

    @property
    def groups(self) -> int:
        return sum(map(len, self.factors))

    @property
    def starts(self) -> list[int]:
        """As `Problem.starts`."""
        return list(accumulate(map(len, self.factors[:-1])))

    @property
    def terms(self) -> Terms:
        covariates, varying = [item.term for item in self.covariates], [slope.term for slope in self.slopes]
        groupings = [factor.grouping for factor in self.factors]
        products = [[part.term for part in item.parts] for item in self.inputs if isinstance(item, ProductInput)]
        return Terms(self.outcome, covariates, varying, groupings, self.clock.term if self.clock else None, products)

    @property
    def covariates(self) -> list[Input]:
        """The inputs that the formula names, without their interactions."""
        return [item for item in self.inputs if not isinstance(item, CalendarInput | ProductInput)]

    @property
    def has_calendar(self) -> bool:
        """If so, it is the last input."""
        return any(isinstance(item, CalendarInput) for item in self.inputs)

    @property
    def columns(self) -> list[str]:
        """Every column of the table that the design reads."""
        return self.terms.columns

    @property
    def predicting(self) -> list[str]:
        """The columns that a prediction needs."""
        terms, exposure = self.terms, [parse_term(own) for own in (self.outcome.offset, self.outcome.trials) if own]
        return _columns([*terms.covariates, *terms.varying, *exposure, terms.time, *terms.grouping_terms])

    def read(self, data: Any) -> pd.DataFrame:
        """A file or a table, with its columns read as they were in training."""
        return conform(as_frame(data, self.readings), self.readings)

    def encode(self, frame: pd.DataFrame, *, unseen: dict[str, int] | None = None) -> Encoding:
        """The covariates of every row. `unseen` numbers new groups, so that two tables can agree on them.

        A group that is already in `unseen` has been met, and gets no remark.
        """
        # An outlier that is not squashed leaves the other rows only the last digits of their column.
        straight = any(isinstance(item, NumberInput) and item.unbent is None for item in self.inputs)
        x = np.empty((len(frame), len(self.names)), dtype=np.float64 if straight else np.float32)
        outside, remarks, unknown, levels = np.zeros(len(frame), dtype=bool), [], {}, []
        for at, (item, span) in enumerate(zip(self.inputs, self.spans, strict=True)):
            found = item.encode(frame)
            x[:, span.start : span.stop] = found.values
            outside |= found.outside
            remarks += found.remarks
            if found.unknown.any():
                unknown[at] = found.unknown
            if found.levels is not None:
                levels.append(found.levels)
        arrays = {"row": np.arange(len(frame)), "weight": np.ones(len(frame)), **self.outcome.exposure(frame)}
        if levels:
            arrays["levels"] = np.column_stack(levels)
        if unknown:
            arrays["unknown"] = np.zeros((len(frame), len(self.inputs)), dtype=np.int64)
            arrays["unknown"][:, list(unknown)] = np.column_stack(list(unknown.values()))
        unscaled = {slope.source: slope.read(frame) for slope in self.slopes}
        if self.slopes:
            arrays["t"] = np.column_stack([(unscaled[own.source] - own.origin) / own.scale for own in self.slopes])
        for source, (least, most) in self.ranges.items():
            outside |= beyond(unscaled[source] if source in unscaled else arrays["offset"], least, most)
        if self.held:
            arrays["held"] = np.column_stack([numbers(frame[name]) for name in self.held])
        if self.clock:
            arrays["time"] = self.clock.encode(frame)
        if self.factors:
            arrays["group"], of_groups = grouping.encode(self.factors, frame, {} if unseen is None else unseen)
            outside |= (arrays["group"] >= self.groups).any(1)
            remarks += of_groups
        tensors = {name: torch.tensor(np.ascontiguousarray(array)) for name, array in arrays.items()}
        return Encoding(Batch(torch.from_numpy(x), **tensors), outside, remarks)

    def observed(self, frame: pd.DataFrame, *, unseen: dict[str, int] | None = None) -> Batch:
        """The rows that have a response and a positive weight. `row` keeps their positions in the frame."""
        y, weight = self.outcome.y(frame), self.outcome.weight(frame)
        keep = ~np.isnan(y) & (weight > 0) & ~self.outcome.vacuous(frame)
        arrays = {"y": y, "weight": weight, "row": np.arange(len(y)), **self.outcome.window(frame, keep)}
        fields = {name: torch.from_numpy(array[keep]) for name, array in arrays.items() if array is not None}
        encode = partial(self.encode, unseen=unseen)
        encoding = encode(frame) if keep.all() else numbered_in(frame, encode, frame[keep])
        return replace(encoding.batch, **fields)

    @classmethod
    def learn(
        cls,
        terms: Terms,
        frame: pd.DataFrame,
        weight: np.ndarray,
        notes: Notes,
        *,
        readings: dict[str, Reading],
        tails: Tails,
        factors: list[Factor],
        clock: Clock | None,
        pooled: dict[str, list],
    ) -> "Design":
        """Learn from rows that all have a response. `pooled` has the levels of each term that is to be pooled."""
        inputs = _inputs(terms.covariates, frame, weight, notes, tails, pooled)
        inputs += _products(terms.products, inputs, frame, weight)
        if clock and clock.date and (calendar := CalendarInput.learn(clock.term, frame, weight)):
            inputs.append(calendar)
        slopes = [Slope.learn(term, frame, weight, notes) for term in terms.varying]
        unscaled = {slope.source: slope.read(frame) for slope in slopes}
        if terms.outcome.offset:
            unscaled[terms.outcome.offset] = terms.outcome.exposure(frame)["offset"]
        ranges = {source: list(disclosure.outer_range(values)) for source, values in unscaled.items()}
        return cls(terms.outcome, inputs, slopes, factors, readings=readings, ranges=ranges, clock=clock)

    def public(self) -> "Design":
        """Without the names of rare levels. It encodes any table as this one does."""
        return replace(self, inputs=[item.public() for item in self.inputs])

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"inputs": [_to_json(item) for item in self.inputs]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Design":
        return cls(
            outcome=Outcome(**record["outcome"]),
            inputs=[_from_json(item) for item in record["inputs"]],
            slopes=[Slope(**slope) for slope in record["slopes"]],
            factors=[Factor(**factor) for factor in record["factors"]],
            readings={name: Reading(**reading) for name, reading in record["readings"].items()},
            ranges=record["ranges"],
            clock=Clock(**record["clock"]) if record.get("clock") else None,
            held=record.get("held", []),
        )


def _to_json(item: Input) -> dict[str, Any]:
    record = {"input": next(name for name, kind in INPUTS.items() if type(item) is kind), **asdict(item)}
    return record | {"parts": [*map(_to_json, item.parts)]} if isinstance(item, ProductInput) else record


def _from_json(record: dict[str, Any]) -> Input:
    own: dict[str, Any] = {key: [*map(_from_json, value)] if key == "parts" else value for key, value in record.items()}
    return INPUTS[own.pop("input")](**own)


def kind_of_term(term: Term, frame: pd.DataFrame) -> str:
    return "category" if term.categorical else kind_of(term.evaluate(frame))


def _inputs(
    terms: Sequence[Term], frame: pd.DataFrame, weight: np.ndarray, notes: Notes, tails: Tails, pooled: dict[str, list]
) -> list[Input]:
    inputs: list[Input] = []
    size = 0
    for term in terms:
        kind = kind_of_term(term, frame)
        item: Input | None
        if kind == "category":
            item = LevelInput.learn(term, frame, weight, notes, pooled.get(term.source))
        else:
            item = NumberInput.learn(term, frame, weight, notes, date=kind == "date", tails=tails)
        if item is None:
            notes.note(f"{term.name!r} is constant or wholly missing, and was left out.")
            continue
        inputs.append(item)
        size += len(item.names)
        if size > MAX_INPUTS:
            raise InputError(f"The columns and their levels make more than {MAX_INPUTS:,} inputs, the limit.")
    if size > len(frame):
        notes.note(f"There are more inputs ({size:,}) than rows ({len(frame):,}), so the prior matters much.")
    return inputs


def _products(
    products: Sequence[Sequence[Term]], inputs: list[Input], frame: pd.DataFrame, weight: np.ndarray
) -> list[Input]:
    """Without those of which a part was constant, and left out."""
    known = {item.term.name: item for item in inputs if isinstance(item, NumberInput | LevelInput)}
    each = [[known[term.name] for term in own] for own in products if all(term.name in known for term in own)]
    if sum(len(item.names) for item in inputs) + sum(map(size_of, each)) > MAX_INPUTS:
        raise InputError(f"With their interactions, the columns make more than {MAX_INPUTS:,} inputs, the limit.")
    return [ProductInput.bare(parts).centred(frame, weight) for parts in each]


def numbered_in(whole: pd.DataFrame, function: Callable[[pd.DataFrame], T], part: pd.DataFrame) -> T:
    """function(part), where an error gives its row's number in the whole table."""
    try:
        return function(part)
    except InputError:
        function(whole)
        raise
