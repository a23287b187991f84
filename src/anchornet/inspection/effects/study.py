"""One quantity, such as the mean response, averaged over a table's rows with a column set to other values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.data import labels
from anchornet.data.columns import days, numbers
from anchornet.errors import InputError, check_number, check_whole, unknown
from anchornet.families import Family
from anchornet.features import factors as grouping
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.rows import Rows
from anchornet.inspection import tables, tallies
from anchornet.inspection.effects import targets
from anchornet.model.latent import LatentGaussian, reference_draws
from anchornet.model.model import Model
from anchornet.model.stages.unknowns import Unknowns
from anchornet.runtime import generator
from anchornet.spec.formula import column

ROWS, EXACT_ROWS = 2_000, 20_000  # that are averaged over, with draws and without
CONSTRAINED_ROWS = 500  # under monotone=, where each costs as much as dozens
MAX_LEVELS = 30  # of one column, the commonest first; and of `by`
GROUPS = ("seen", "new")
NEW_GROUPS = 2_048  # opposite pairs of references, over all rows, that stand for the population of groups
TREND = "trend"


class Study:
    def __init__(
        self,
        model: Model,
        frame: pd.DataFrame,
        *,
        parameter: str | None = None,
        label: Any = None,
        of: Any = None,
        level: float = 0.9,
        draws: int,
        seed: int = 0,
        groups: str | Sequence[str] = "seen",
        rows: int | None = None,
    ) -> None:
        check_number("level", level, 0, 1)
        check_whole("draws", draws, 10, 10_000)
        check_whole("seed", seed, 0, 2**62)
        self.new = _new_factors(model, groups)
        if not len(frame):
            raise InputError("Effects are averages over rows, and the table has none.")
        frame = frame.assign(
            **{own.source: own.term.evaluate(frame) for own in model.encoder.covariates if own.term.country}
        )
        self.exact = _is_exact(model)
        rows = rows or (EXACT_ROWS if self.exact else ROWS)
        outcome, rows = model.encoder.outcome, min(rows, CONSTRAINED_ROWS) if model.cost > 1 else rows
        self.frame = frame.sample(rows, random_state=np.random.default_rng(seed)) if len(frame) > rows else frame
        self.whole, self.weight = frame, tallies.weights_in(model, self.frame)
        self.target = targets.resolve(of, outcome.classes, model.family.horizon if parameter is None else None)
        if of is not None and parameter is not None:
            raise InputError("Give of= or parameter=, not both.")
        self.model, self.draws, self.seed = model, draws, seed
        self.tails = [(1 - level) / 2, (1 + level) / 2]
        self.parameter = None if parameter is None else model.position(parameter)
        self.classes = outcome.classes or []
        self.chosen = chosen_classes(self.classes if parameter is None else None, model.family, label)
        self.title = parameter or self.target.title(outcome.name)
        if self.chosen:
            self.title = f"probability of {self.classes[self.chosen[-1]]}"
        self.levels = _levels(model, frame)
        self.dates = {own.term.name: own for own in model.encoder.blocks if isinstance(own, NumberBlock) and own.date}
        self.scored = {own.term.name: own for own in model.encoder.covariates if own.term.scored}
        self.rows = self._encoded(self.frame)

    def check(self, name: str) -> None:
        if name not in self.levels:
            raise unknown("column of the fit called", name, self.levels)

    def numbers(self, name: str) -> np.ndarray:
        """A column's values, with dates as days."""
        values = (days if name in self.dates else numbers)(column(name).evaluate(self.frame))
        return np.where(np.isfinite(values), values, np.nan)

    def ranked(self, name: str, low: float, high: float) -> np.ndarray:
        """As values of a text or a place: for each row, a row at random between these quantiles of the first score."""
        order = self.scored[name].read(self.frame).argsort(kind="stable")
        reached = self.weight[order].cumsum() / self.weight.sum()
        shares = (np.random.default_rng(self.seed).permutation(len(order)) + 0.5) / len(order)
        return order[reached.searchsorted(low + (high - low) * shares)]

    def frame_with(self, name: str, values: Any) -> pd.DataFrame:
        frame = self.frame.copy(deep=False)
        if name in self.scored:  # whose values are places among the rows
            for own in self.scored[name].term.columns:
                frame[own] = frame[own].array.take(values)
        else:
            frame[name] = values
        return frame

    def rows_with(self, name: str, values: Any, part: str | None = None) -> Rows:
        """The rows with a column set to these values. Of a date, only one `part` may move: TREND, or a cycle."""
        rows = self._moved(name, values, part)
        return replace(rows, change=rows.x - self.rows.x)

    def _moved(self, name: str, values: Any, part: str | None) -> Rows:
        if name not in self.dates:
            rows = self._encoded(self.frame_with(name, values))
            focus = torch.tensor([name in item.term.columns for item in self.model.encoder.pooled.values()])
            return replace(rows, focus=focus.expand(len(rows), -1)) if focus.any() else rows
        moved = self._encoded(self.frame_with(name, pd.to_datetime(values, unit="D")))
        if part is None:
            return moved
        encoder, date = self.model.encoder, self.dates[name]
        start = encoder.spans[encoder.blocks.index(date)].start
        first = start if part == TREND else start + 1 + 2 * date.cycles.index(part)
        columns = slice(first, first + (1 if part == TREND else 2))
        x = self.rows.x.clone()
        x[:, columns] = moved.x[:, columns]
        for item, span in zip(encoder.blocks, encoder.spans, strict=True):
            if part == TREND and isinstance(item, ProductBlock):
                x[:, span] = moved.x[:, span]
        return replace(self.rows, x=x)

    def sets(self, by: str | None, frame: pd.DataFrame) -> tuple[np.ndarray, list]:
        return (np.zeros(len(frame)), [None]) if by is None else tallies.sets_by(by, frame, MAX_LEVELS, self.frame)

    def shares(self, by: str | None = None) -> tuple[list[str], Tensor]:
        """The sets of rows that `by` makes, and each row's share of each: (sets, rows)."""
        codes, names = self.sets(by, self.frame)
        shares = torch.tensor(np.where(codes == np.arange(len(names))[:, None], self.weight, 0.0))
        return [f"{by} = {name}" for name in names], shares / shares.sum(1, keepdim=True)

    def drawn(self, model: Model, rows: Rows, shares: Tensor, parameter: int | None) -> Tensor:
        """Joint draws of the quantity, summed over rows with each set of shares: (draws, sets, classes)."""
        total = torch.zeros((), dtype=torch.float64)
        for chunk in rows.chunks(max(16, 2**20 // (self.draws * self.model.problem.q**2))):
            values = [shares[:, chunk.row] @ self.quantity(z, chunk, parameter) for z in self._z(model, chunk)]
            total = total + torch.stack(values).mean(0)
        return total

    def predicted(self, rows: Rows, shares: Tensor, parameter: int | None) -> Tensor:
        """The same sum of what `predict` or `parameters` gives: (sets, classes)."""
        if parameter is not None:
            values = tables.parameters(self.model, rows, 0.9)[[self.model.names[parameter]]].to_numpy()
        elif self.chosen:
            values = self.model.predictive(rows).probabilities().to_numpy()[:, self.chosen]
        elif self.classes:
            values = self.model.predictive(rows).probabilities().to_numpy() @ np.array(self.classes, float)[:, None]
        else:
            values = self.target.predicted(self.model.predictive(rows))[:, None]
        return shares @ torch.tensor(values)

    def _encoded(self, frame: pd.DataFrame) -> Rows:
        rows = self.model.encoder.encode(frame).rows
        if rows.group is None:
            return rows
        return replace(rows, group=torch.where(torch.tensor(self.new), self.model.problem.groups, rows.group))

    def _z(self, model: Model, rows: Rows) -> Iterator[Tensor]:
        """Draws of z. For new groups there are several, whose references average out within each draw."""
        if not any(self.new):
            yield model.joint(rows, self.draws, self.seed).mean
            return
        latent, q = model.paths(rows, self.draws, self.seed), self.model.problem.q
        assert latent.loading is not None and rows.group is not None
        new = torch.tensor(self.new).repeat_interleave(q)
        seen = torch.where(new, 0.0, reference_draws(rows.group, self.draws, q, self.seed))
        centre = latent.mean + (latent.loading @ seen[..., None])[..., 0]
        yield from (centre + move for move in self.moves(latent, rows))

    def moves(self, latent: LatentGaussian, rows: Rows) -> Iterator[Tensor | float]:
        """Of z, by the references of new groups."""
        if latent.loading is None or not any(self.new):
            yield 0.0
            return
        new = torch.tensor(self.new).repeat_interleave(self.model.problem.q)
        random = generator(self.seed, int(rows.row[0]))
        for _ in range(math.ceil(NEW_GROUPS / len(self.frame))):
            reference = new * torch.randn(len(rows), len(new), generator=random, dtype=torch.float64)
            move = (latent.loading @ reference[..., None])[..., 0]
            yield from (move, -move)

    def quantity(self, z: Tensor, rows: Rows, parameter: int | None) -> Tensor:
        problem = self.model.problem
        eta, family = problem.eta(z, rows), problem.family.given(rows.trials)
        if parameter is not None:
            return tables.natural(self.model, eta, z)[..., parameter, None]
        if self.chosen:
            return family.probabilities(eta)[..., self.chosen]
        if self.classes:
            return family.probabilities(eta) @ eta.new_tensor(self.classes)[:, None]
        return self.target.at(family, eta)[..., None]


def _is_exact(model: Model) -> bool:
    """Whether the predictor is, and no stage moves its averages. A missing value then counts as its stand-ins' mean."""
    unmoved = all(isinstance(own, Unknowns) or own.for_effects() is None for own in model.stages)
    return model.predictor.exact and unmoved


def _new_factors(model: Model, groups: Any) -> list[bool]:
    """For each factor, whether its population stands in for the rows' own groups."""
    factors = model.encoder.factors
    if isinstance(groups, str) and groups in GROUPS:
        if groups == "new" and not factors:
            raise InputError("groups='new' averages over the population of groups, and this fit has no group=.")
        return [groups == "new"] * len(factors)
    try:
        chosen = [grouping.find(factors, name) for name in (groups if isinstance(groups, list | tuple) else [groups])]
    except InputError:
        raise unknown("choice of groups called", groups, [*GROUPS, *(own.name for own in factors)]) from None
    return grouping.with_children(factors, chosen)


def chosen_classes(classes: list | None, family: Family, label: Any) -> list[int]:
    """The classes whose probabilities are the quantity. Of two, the second says it all."""
    classes = classes or []
    if label is not None:
        if not classes:
            raise InputError("label= picks a class's probability, so it needs classes and goes without parameter=.")
        (code,) = labels.codes([label], classes).tolist()
        if code < 0:
            raise unknown("class", label, classes)
        return [code]
    if family.kind == "ordinal" and not any(isinstance(item, str) for item in classes):
        return []
    return [1] if len(classes) == 2 else list(range(len(classes)))


def _levels(model: Model, frame: pd.DataFrame) -> dict[str, list | None]:
    """The levels of each column that the fit uses; None where it has none."""
    found = [(slope.term, slope.levels) for slope in model.encoder.slopes]
    for item in model.encoder.covariates:
        found.append((item.term, item.named_by(item.term.evaluate(frame)) if isinstance(item, LevelBlock) else None))
    levels: dict[str, list | None] = {}
    for term, own in found:
        for name in [term.name] if term.country or term.scored else term.columns:
            levels[name] = levels.get(name) or (own if term.plain or term.country else None)
    return levels
