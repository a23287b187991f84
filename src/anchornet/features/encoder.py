"""The encoder: everything learnt from a training table that turns any table into `Rows`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch

from anchornet.data.columns import numbers
from anchornet.data.io.files import as_frame
from anchornet.data.readings import Reading, conform
from anchornet.errors import InputError
from anchornet.features import factors as grouping
from anchornet.features.blocks.block import Block, Remark, TermBlock
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.levels import LevelBlock, level_codes
from anchornet.features.blocks.numbers import NumberBlock, beyond
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.clock import Clock
from anchornet.features.factors import Factor
from anchornet.features.rows import Rows
from anchornet.features.slopes import Slope
from anchornet.spec.formula import parse_term
from anchornet.spec.outcome import Outcome
from anchornet.spec.terms import Terms, columns_of

T = TypeVar("T")


class Encoding(NamedTuple):
    rows: Rows
    outside: dict[str, np.ndarray]  # by column, where it has any: the rows whose value is unlike any in training
    remarks: list[Remark]


@dataclass(frozen=True)
class Strata:
    """A column within each of whose levels conformal coverage holds."""

    column: str
    levels: list


@dataclass(frozen=True)
class Encoder:
    outcome: Outcome
    blocks: list[Block]
    slopes: list[Slope]
    factors: list[Factor]
    readings: dict[str, Reading]
    ranges: dict[str, list[float]]  # the least and the most of the offset and of each varying column, by their terms
    clock: Clock | None = None
    raw: list[str] = field(default_factory=list)  # columns of numbers that a stage reads as the table has them
    strata: Strata | None = None
    met: list[tuple[str, ...]] = field(default_factory=list)  # the `GroupName` of each group that an update brought

    @cached_property
    def names(self) -> list[str]:
        """One for each column of x."""
        return [name for item in self.blocks for name in item.names]

    @cached_property
    def spans(self) -> list[range]:
        """The columns of x that each input fills."""
        ends = np.cumsum([len(item.names) for item in self.blocks]).tolist()
        return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def dtype(self) -> type:
        """Of x. An outlier that is not squashed leaves the other rows only the last digits of their column."""
        return (
            np.float64
            if any(isinstance(item, NumberBlock) and item.unbent is None for item in self.blocks)
            else np.float32
        )

    @cached_property
    def terms_of_inputs(self) -> np.ndarray:
        """For each column of x, the name of its term."""
        return np.array([item.term.name for item in self.blocks for _ in item.names], dtype=object)

    @cached_property
    def numeric(self) -> list[int]:
        return [span[at] for item, span in zip(self.blocks, self.spans, strict=True) for at in item.numeric]

    @cached_property
    def pooled(self) -> dict[int, LevelBlock]:
        """The input of each column of `Rows.levels`, by its place among the inputs."""
        levelled = {at: item for at, item in enumerate(self.blocks) if isinstance(item, LevelBlock)}
        return {at: item for at, item in levelled.items() if item.common is not None}

    @property
    def pooled_levels(self) -> list[int]:
        """As `Problem.levels`."""
        return [len(item.levels) - len(item.shown) for item in self.pooled.values()]

    @property
    def groups(self) -> int:
        return sum(map(len, self.factors))

    @cached_property
    def numbers_of_met(self) -> dict[grouping.GroupName, int]:
        return {name: number for number, name in enumerate(self.met, self.groups)}

    def meeting(self, frame: pd.DataFrame) -> "Encoder":
        """One that knows these rows' new groups too, under the numbers that this one gives them."""
        new = grouping.encode(self.factors, frame, self.numbers_of_met)[1] if self.factors else []
        return replace(self, met=[*self.met, *new]) if new else self

    @property
    def starts(self) -> list[int]:
        """As `Problem.starts`."""
        return list(accumulate(map(len, self.factors[:-1])))

    @property
    def terms(self) -> Terms:
        covariates, varying = [item.term for item in self.covariates], [slope.term for slope in self.slopes]
        groupings = [factor.grouping for factor in self.factors]
        products = [[part.term for part in item.parts] for item in self.blocks if isinstance(item, ProductBlock)]
        return Terms(self.outcome, covariates, varying, groupings, self.clock.term if self.clock else None, products)

    @property
    def covariates(self) -> list[TermBlock]:
        """The inputs that the formula names, without their interactions."""
        return [item for item in self.blocks if isinstance(item, TermBlock)]

    @cached_property
    def places(self) -> dict[str, list[str]]:
        """The coordinates of each, by its name. Effects and explanations move them together."""
        return {item.term.name: item.term.columns for item in self.blocks if item.term.scored == "place"}

    def is_coordinate(self, name: str) -> bool:
        return any(name in own for own in self.places.values())

    @property
    def has_calendar(self) -> bool:
        """If so, it is the last input."""
        return any(isinstance(item, CalendarBlock) for item in self.blocks)

    @property
    def columns(self) -> list[str]:
        """Every column of the table that the encoder reads."""
        return self.terms.columns

    @property
    def predicting(self) -> list[str]:
        """The columns that a prediction needs."""
        terms, exposure = self.terms, [parse_term(own) for own in (self.outcome.offset, self.outcome.trials) if own]
        return columns_of([*terms.covariates, *terms.varying, *exposure, terms.time, *terms.grouping_terms])

    def with_products(self, rows: Rows) -> Rows:
        """With the columns of each interaction worked out again, after those of its parts were changed."""
        spans = {item.source: span for item, span in zip(self.blocks, self.spans, strict=True)}
        for item in (own for own in self.blocks if isinstance(own, ProductBlock)):
            x = rows.x.clone()
            product = item.product([x[:, spans[part.source]] for part in item.parts])
            x[:, spans[item.source]] = (product - torch.tensor(item.means, dtype=torch.float64)).to(x.dtype)
            rows = replace(rows, x=x)
        return rows

    def read(self, data: Any) -> pd.DataFrame:
        """A file or a table, with its columns read as they were in training."""
        return conform(as_frame(data, self.readings), self.readings)

    def encode(self, frame: pd.DataFrame) -> Encoding:
        """The covariates of every row."""
        x: np.ndarray = np.empty((len(frame), len(self.names)), self.dtype)
        outside, remarks, unknown, levels = [], [], {}, []
        for at, (item, span) in enumerate(zip(self.blocks, self.spans, strict=True)):
            found = item.encode(frame)
            x[:, span.start : span.stop] = found.values
            outside.append((item.term.name, found.outside))
            remarks += found.remarks
            if found.unknown.any():
                unknown[at] = found.unknown
            if found.levels is not None:
                levels.append(found.levels)
        arrays = {"row": np.arange(len(frame)), "weight": np.ones(len(frame)), **self.outcome.exposure(frame)}
        if levels:
            arrays["levels"] = np.column_stack(levels)
        if unknown:
            arrays["unknown"] = np.zeros((len(frame), len(self.blocks)), dtype=np.int64)
            arrays["unknown"][:, list(unknown)] = np.column_stack(list(unknown.values()))
        unscaled = {slope.source: slope.read(frame) for slope in self.slopes}
        if self.slopes:
            arrays["t"] = np.column_stack([(unscaled[own.source] - own.origin) / own.scale for own in self.slopes])
        for source, (least, most) in self.ranges.items():
            values = unscaled[source] if source in unscaled else arrays["offset"]
            outside.append((parse_term(source).name, beyond(values, least, most)))
        if self.raw:
            arrays["raw"] = np.column_stack([numbers(frame[name]) for name in self.raw])
        if self.strata and self.strata.column in frame.columns:
            arrays["stratum"] = level_codes(frame[self.strata.column], self.strata.levels)
        if self.clock:
            arrays["time"] = self.clock.encode(frame)
        if self.factors:
            arrays["group"] = grouping.encode(self.factors, frame, self.numbers_of_met)[0]
            for factor, new in zip(self.factors, self.groups + len(self.met) <= arrays["group"].T, strict=True):
                outside.append((factor.name, new))
                if new.any():
                    text = f"{new.sum():,} row(s) are in a group of {factor.name!r} unseen in training"
                    remarks.append(Remark(text, new))
        tensors = {name: torch.tensor(np.ascontiguousarray(array)) for name, array in arrays.items()}
        return Encoding(
            Rows(x=torch.from_numpy(x), **tensors), {name: own for name, own in outside if own.any()}, remarks
        )

    def observed(self, frame: pd.DataFrame) -> Rows:
        """The rows that have a response and a positive weight. `row` keeps their positions in the frame."""
        y, weight = self.outcome.y(frame), self.outcome.weight(frame)
        keep = ~np.isnan(y) & (weight > 0) & ~self.outcome.vacuous(frame)
        arrays = {"y": y, "weight": weight, "row": np.arange(len(y)), **self.outcome.window(frame, keep)}
        fields = {name: torch.from_numpy(array[keep]) for name, array in arrays.items() if array is not None}
        encoding = self.encode(frame) if keep.all() else numbered_in(frame, self.encode, frame[keep])
        return replace(encoding.rows, **fields)

    def public(self) -> "Encoder":
        """Without the names of rare levels. It encodes any table as this one does."""
        blocks, factors = [item.public() for item in self.blocks], [own.public() for own in self.factors]
        return replace(self, blocks=blocks, factors=factors)


def numbered_in(whole: pd.DataFrame, function: Callable[[pd.DataFrame], T], part: pd.DataFrame) -> T:
    """function(part), where an error gives its row's number in the whole table."""
    try:
        return function(part)
    except InputError:
        function(whole)
        raise
