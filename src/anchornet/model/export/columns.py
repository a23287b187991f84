"""The encoder in a graph: from the table's own columns to the `Rows` of one row.

A node costs as much time as a hundred numbers do, so the blocks of one kind are worked out together.
"""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.data import labels
from anchornet.data.columns import numbers, words
from anchornet.data.readings import UNNAMED_ZONE
from anchornet.features import spacing
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.levels import INDICATORS, LevelBlock, level_codes
from anchornet.features.blocks.numbers import CYCLES, MARK, UNBENT, NumberBlock, widened
from anchornet.features.blocks.place import PlaceBlock
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.blocks.text import TextBlock
from anchornet.features.clock import MOST_SPANS, instants
from anchornet.features.encoder import Encoder
from anchornet.features.rows import MISSING_NOW, Rows
from anchornet.model.export import lookups
from anchornet.model.export.graph import Graph
from anchornet.model.export.tracing import InexpressibleError
from anchornet.spec import holidays
from anchornet.spec.formula import FUNCTIONS, Term, column, parse_term

DAY = 86_400  # seconds
ZONE_YEARS = ("1970", "2100")  # between which a zone's changes of the clock are known to the graph
MONTHS = (-12 * 300, 12 * 300)  # since 1970, whose first days are known to it
_OPERATORS: dict[str, Any] = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "/": torch.div,
    "^": torch.pow,
    "**": torch.pow,
}
_FUNCTIONS = {name: getattr(torch, own.__name__) for name, own in FUNCTIONS.items()}


class Encoded(NamedTuple):
    rows: Rows
    outside: Tensor  # as any column of `Encoding.outside`
    refused: Tensor | None  # whether `predict` would raise an error, as for a missing offset


class Part(NamedTuple):
    """Some columns of x, and what they say of the row."""

    values: Tensor
    places: list[int]


class Columns:
    """`texts` and `measured` name the graph's inputs. The latter are numbers, and dates in seconds."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.spans = dict(zip((item.source for item in encoder.blocks), encoder.spans, strict=True))
        for item in encoder.blocks:
            if type(item) is TextBlock:
                raise InexpressibleError(f"the free text of {item.term.name!r}. Fit without that column")
            if type(item) not in (NumberBlock, LevelBlock, ProductBlock, CalendarBlock, PlaceBlock):
                raise InexpressibleError(f"the input {item.source!r}, whose kind is not built in")
        self.numbers = [item for item in encoder.blocks if isinstance(item, NumberBlock)]
        self.places = [item for item in encoder.blocks if isinstance(item, PlaceBlock)]
        levels = [item for item in encoder.blocks if isinstance(item, LevelBlock)]
        self.spelt, self.holidays = (
            [item for item in levels if bool(item.term.country) == own] for own in (False, True)
        )
        self.levels = [*self.spelt, *self.holidays]
        self.labelled = [own for own in encoder.slopes if own.levels]
        roles = [parse_term(own) for own in (encoder.outcome.offset, encoder.outcome.trials) if own]
        of_numbers = [
            *(item.term for item in (*self.numbers, *self.holidays, *self.places)),
            *(own.term for own in encoder.slopes if not own.levels),
            *roles,
        ]
        of_texts = [
            *(item.term for item in self.spelt),
            *(own.term for own in self.labelled),
            *encoder.terms.grouping_terms,
        ]
        of_texts += [column(encoder.strata.column)] if encoder.strata else []
        self.measured = _columns([*of_numbers, *([encoder.clock.term] if encoder.clock else [])])
        self.texts = _columns(of_texts)
        for term in of_texts:
            if not term.plain or term.name in self.measured:
                raise InexpressibleError(
                    f"levels that are made from a number, as {term.source!r} is. Give them a column of their own"
                )

    def feed(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """A table that the encoder has read, as the graph takes it."""
        found = {
            name: DAY * instants(frame[name]) if self._is_date(name) else numbers(frame[name]) for name in self.measured
        }
        spelt = {name: ["" if pd.isna(own) else labels.key(own) for own in words(frame[name])] for name in self.texts}
        return found | {name: np.array(own, dtype=object) for name, own in spelt.items()}

    def tables(self, graph: Graph) -> dict[str, Tensor]:
        """The names of (measured, rows) and of (codes, rows), each with an example row. Either may be lacking."""
        encoder, starts = self.encoder, [0, *self.encoder.starts]
        codes = [lookups.codes(graph, item.term.name, item.levels, item.salt) for item in self.spelt]
        codes += [lookups.codes(graph, own.term.name, own.levels or []) for own in self.labelled]
        codes += [
            lookups.groups(graph, own, at, encoder.numbers_of_met)
            for own, at in zip(encoder.factors, starts, strict=False)
        ]
        codes += [lookups.codes(graph, encoder.strata.column, encoder.strata.levels)] if encoder.strata else []

        def stacked(names: list[str]) -> str:
            shape = graph.node("Concat", graph.whole([len(names)]), graph.node("Shape", names[0]), axis=0)
            return graph.node("Reshape", graph.node("Concat", *names, axis=0), shape, allowzero=1)

        kinds = (self.measured, torch.ones(1, len(self.measured)).double()), (codes, torch.zeros(1, len(codes)).long())
        return {stacked(names): example for names, example in kinds if names}

    def encode(self, *tables: Tensor) -> Encoded:
        encoder, refusals, outside = self.encoder, [], []
        measured = tables[0] if self.measured else torch.zeros(1, 0, dtype=torch.float64)
        sizes = [len(self.spelt), len(self.labelled), len(encoder.factors), int(bool(encoder.strata))]
        levels, of_slopes, group, stratum = (tables[-1] if self.texts else torch.zeros(1, 0).long()).split(sizes, 1)

        def value(term: Term, *, needed: bool = False) -> Tensor:
            found, undefined = self._evaluated(term, measured)
            refusals.extend([~found.isfinite()] if needed else undefined)
            return found

        if self.holidays:
            dates = (value(column(item.term.columns[0])) for item in self.holidays)
            levels = torch.cat([levels, *map(_holiday, self.holidays, dates)], 1)
        parts, unknown, fields = [], [], {}
        if self.numbers:
            plain = all(item.term.plain and not item.date for item in self.numbers)
            places = [self.measured.index(item.term.columns[0]) for item in self.numbers]
            raw = measured[:, places] if plain else torch.cat([value(item.term) for item in self.numbers], 1)
            found, is_outside, is_unknown = self._of_numbers(raw)
            parts, outside, unknown = [*found], [is_outside], [is_unknown]
        if self.levels:
            parts += self._of_levels(levels)
            known = _row(bool(item.typical) for item in self.levels).long()
            outside = [*outside, levels < 0]
            unknown = [*unknown, torch.where(levels == labels.ABSENT, MISSING_NOW, (levels < 0).long()) * known]
        for item in self.places:
            pair = measured[:, [self.measured.index(name) for name in item.term.columns]]
            parts.append(Part(item.scores(pair), list(self.spans[item.source])))
        if encoder.pooled:
            chosen = [self.levels.index(item) for item in encoder.pooled.values()]
            fields["levels"] = (
                levels[:, chosen] - _row(item.common for item in encoder.pooled.values()).long()
            ).clamp_min(-1)
        if clock := encoder.clock:
            local = time = value(clock.term)
            if clock.months:
                local = time = clock.of_month(_month_of(local))
            elif clock.date and not clock.is_local:
                time = measured[:, [self.measured.index(clock.term.name)]] / DAY
            fields["time"] = (time[:, 0] - clock.first) / clock.span
            refusals.append(~(fields["time"].abs() <= MOST_SPANS)[:, None])
            if isinstance(calendar := encoder.blocks[-1] if encoder.blocks else None, CalendarBlock):
                part, is_outside = self._of_calendar(calendar, local)
                parts, outside = [*parts, part], [*outside, is_outside]
        unscaled = {own.source: value(own.term, needed=True) for own in encoder.slopes if not own.levels}
        unscaled |= {own.source: of_slopes[:, [at]].double() for at, own in enumerate(self.labelled)}
        if self.labelled:
            refusals.append(of_slopes < 0)
        if encoder.slopes:
            fields["t"] = torch.cat([(unscaled[own.source] - own.origin) / own.scale for own in encoder.slopes], 1)
        for role, source in (("offset", encoder.outcome.offset), ("trials", encoder.outcome.trials)):
            if source:
                unscaled[source] = value(parse_term(source), needed=True)
                fields[role] = unscaled[source][:, 0]
        if "trials" in fields:
            refusals.append(((fields["trials"] < 0) | (fields["trials"] > fields["trials"].floor()))[:, None])
        for source, ends in encoder.ranges.items():
            outside.append((unscaled[source] < widened(*ends)[0]) | (unscaled[source] > widened(*ends)[1]))
        if encoder.raw:
            fields["raw"] = measured[:, [self.measured.index(name) for name in encoder.raw]]
        if encoder.factors:
            fields["group"] = torch.where(group < 0, encoder.groups + len(encoder.met), group)
            outside.append(group < 0)
        if encoder.strata:
            fields["stratum"] = stratum[:, 0]
        if unknown:
            order = [encoder.blocks.index(item) for item in (*self.numbers, *self.levels)]
            fields["unknown"] = _arranged([Part(torch.cat(unknown, 1), order)], len(encoder.blocks))
        x = _arranged(parts, len(encoder.names)).to(torch.float64 if encoder.dtype is np.float64 else torch.float32)
        refused = torch.cat(refusals, 1).any(1) if refusals else None
        if refused is not None:  # so that no search runs on for a row that gets no answer
            fields |= {
                name: torch.where(refused, 1.0, fields[name]) for name in ("offset", "trials", "time") if name in fields
            }
        rows = Rows(x=x, row=torch.zeros(1).long(), weight=torch.ones(1).double(), **fields)
        is_outside = torch.cat(outside, 1).any(1) if outside else torch.zeros(1, dtype=torch.bool)
        return Encoded(encoder.with_products(rows), is_outside, refused)

    def _is_date(self, name: str) -> bool:
        return self.encoder.readings[name].kind == "date"

    def _evaluated(self, term: Term, measured: Tensor) -> tuple[Tensor, list[Tensor]]:
        """As `Term.evaluate`, (1, 1); and whether it is undefined. A date is in days by the clock of its zone."""
        given, stack = {name: measured[:, [self.measured.index(name)]] for name in term.columns}, []
        if term.plain:
            found = given[term.name]
            return _local(found, self.encoder.readings[term.name].zone) / DAY if self._is_date(term.name) else found, []
        for instruction, argument in term.program:
            if instruction in ("column", "number"):
                stack.append(given[argument] if instruction == "column" else _row([argument]))
            elif instruction == "call":
                stack.append(_FUNCTIONS[argument](stack.pop()))
            else:
                stack[-2:] = [_OPERATORS[argument](*stack[-2:])]
        return stack[0], [reduce(torch.logical_and, [~own.isnan() for own in given.values()], ~stack[0].isfinite())]

    def _of_numbers(self, raw: Tensor) -> tuple[list[Part], Tensor, Tensor]:
        """As `NumberBlock.encode`."""
        blocks, spans = self.numbers, [self.spans[item.source] for item in self.numbers]
        least, most = zip(*(item.credible for item in blocks), strict=True)
        known, squashed = (raw > _row(least)) & (raw < _row(most)), raw
        if any(item.unbent for item in blocks):
            low, high = map(_row, zip(*(item.unbent or (-math.inf, math.inf) for item in blocks), strict=True))
            width, inside = ((high - low) / (1 + 2 * UNBENT)).nan_to_num(posinf=0.0), raw.clamp(low, high)
            squashed = inside + width * ((raw - inside) / width.where(width > 0, 1.0)).tanh()
        first = torch.where(
            known, (squashed - _row(item.centre for item in blocks)) / _row(item.scale for item in blocks), 0.0
        )
        parts = [Part(first, [span[0] for span in spans])]
        for at, item in ((at, item) for at, item in enumerate(blocks) if item.cycles):
            angles = 2 * math.pi * raw[:, [at]] / _row(CYCLES[own] for own in item.cycles)
            waves = torch.where(known[:, [at]], torch.stack([angles.sin(), angles.cos()], -1).flatten(1), 0.0)
            parts.append(Part(waves - _row(item.means[: waves.shape[1]]), list(spans[at][1 : 1 + waves.shape[1]])))
        if marked := [at for at, item in enumerate(blocks) if item.marked]:
            marks = (~known[:, marked]).double() * MARK - _row(blocks[at].means[-1] for at in marked)
            parts.append(Part(marks, [spans[at][-1] for at in marked]))
        low, high = map(_row, zip(*(widened(item.least, item.most) for item in blocks), strict=True))
        outside = ~((raw >= low.maximum(_row(least))) & (raw <= high.minimum(_row(most))))
        outside = outside & ~(raw.isnan() & _row(item.marked for item in blocks).bool()) if marked else outside
        return parts, outside, torch.where(known, 0, MISSING_NOW * _row(item.averages for item in blocks).long())

    def _of_levels(self, codes: Tensor) -> list[Part]:
        """As `LevelBlock.encode`."""
        shown = [
            (at, item, place, level) for at, item in enumerate(self.levels) for place, level in enumerate(item.shown)
        ]
        own, means = codes[:, [at for at, *_ in shown]], _row(item.means[place] for _, item, place, _ in shown).float()
        indicators = torch.where(
            own == _row(level for *_, level in shown).long(),
            (_row(item.height for _, item, *_ in shown).float() - means).double(),
            -means.double(),
        )
        parts = [
            Part(torch.where(own < 0, 0.0, indicators), [self.spans[item.source][place] for _, item, place, _ in shown])
        ]
        for at, item in ((at, item) for at, item in enumerate(self.levels) if item.coded):
            table = torch.from_numpy(item.columns(np.arange(len(item.levels))) - np.array(item.means, np.float32))[
                :, INDICATORS:
            ]
            parts.append(
                Part(
                    pad(table, (0, 0, 1, 0))[codes[:, at].clamp_min(-1) + 1].double(),
                    list(self.spans[item.source][INDICATORS:]),
                )
            )
        return parts

    def _of_calendar(self, item: CalendarBlock, days: Tensor) -> tuple[Part, Tensor]:
        """As `CalendarBlock.encode`."""
        weekdays = days.floor() % 7 == _row(item.weekdays)
        columns = [2.0 * weekdays.double()]
        for cycle, count in item.waves.items():
            harmonics = _row(range(1, count + 1))
            angles = harmonics * (2 * math.pi * days / CYCLES[cycle])
            columns.append((torch.stack([angles.sin(), angles.cos()], -1) / harmonics[..., None].sqrt()).flatten(1))
        outside = ~weekdays.any(1, keepdim=True) if item.weekdays else torch.zeros(1, 1, dtype=torch.bool)
        return Part(torch.cat(columns, 1) - _row(item.means), list(self.spans[item.source])), outside


def _columns(terms: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.columns))


def _row(values: Iterable[Any]) -> Tensor:
    return torch.tensor([list(values)], dtype=torch.float64)


def _arranged(parts: list[Part], size: int) -> Tensor:
    """With zeros in the places that no part fills."""
    if not parts:
        return torch.zeros(1, size, dtype=torch.float64)
    places, joined = [place for part in parts for place in part.places], torch.cat([part.values for part in parts], 1)
    source = torch.full((size,), len(places)).index_put(
        (torch.tensor(places, dtype=torch.int64),), torch.arange(len(places))
    )
    return (joined if len(places) == size else pad(joined, (0, 1)))[:, source]


def _local(seconds: Tensor, zone: str | None) -> Tensor:
    """By the clock of the zone. Every change of a clock falls on a quarter of an hour."""
    if zone in (None, UNNAMED_ZONE):
        return seconds
    stamps = pd.date_range(*ZONE_YEARS, freq="15min", tz="UTC", unit="s")
    offsets = stamps.tz_convert(zone).tz_localize(None).asi8 - stamps.asi8
    changes = np.flatnonzero(np.diff(offsets)) + 1
    passed = (seconds >= _row(stamps.asi8[changes].tolist())).double()
    return seconds + offsets[0].item() + passed @ _row((offsets[changes] - offsets[changes - 1]).tolist()).T


def _month_of(days: Tensor) -> Tensor:
    """As `spacing.month_of`. A month of mean length never starts more than three days from a true one."""
    starts = torch.from_numpy(spacing.first_day(np.arange(*MONTHS)))
    near = (days / spacing.MONTH).round().nan_to_num(0.0).clamp(MONTHS[0], MONTHS[1] - 1)
    inside = (days >= starts[0]) & (days < starts[-1])
    return torch.where(inside, near - (days < starts[near.long() - MONTHS[0]]).double(), torch.nan)


def _holiday(item: LevelBlock, days: Tensor) -> Tensor:
    """As `LevelBlock.read`."""
    known = np.arange(*np.array([str(holidays.YEARS[0]), str(holidays.YEARS.stop)], "datetime64[D]").astype(float))
    names = pd.Series(holidays.names(known, item.term.country or ()))
    plain, gap = level_codes(pd.Series([holidays.NONE, None]), item.levels).tolist()
    dates, codes = (torch.tensor(own[names != holidays.NONE]) for own in (known, level_codes(names, item.levels)))
    return torch.where(days.isnan(), gap, plain + ((days.floor() == dates) * (codes - plain)).sum(1, keepdim=True))
