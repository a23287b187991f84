"""Average effects: set a column to other values in every row, and compare the same joint draws."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.data import labels
from anchornet.data.columns import days, kind_of, numbers
from anchornet.data.encoding.inputs import LevelInput, NumberInput
from anchornet.data.formula import column as column_term
from anchornet.errors import InputError, check_number, check_whole, unknown
from anchornet.fitting import tables
from anchornet.fitting.fitted import Fitted
from anchornet.methods import fields

ROWS = 2_000
MAX_LEVELS = 30  # of one column, the commonest first; and of `by`


class Contrast(NamedTuple):
    name: str
    before: Any
    after: Any
    width: np.ndarray | None = None  # for a derivative: after - before in each row


class Study:
    """One quantity, such as the mean response, over a table's rows or a random part of them."""

    def __init__(
        self, fitted: Fitted, frame: pd.DataFrame, parameter: str | None, label: Any, level: float, draws: int,
        seed: int, rows: int = ROWS,
    ) -> None:  # fmt: skip
        check_number("level", level, 0, 1)
        check_whole("draws", draws, 10, 10_000)
        check_whole("seed", seed, 0, 2**62)
        outcome, family = fitted.design.outcome, fitted.problem.family
        if not len(frame):
            raise InputError("Effects are averages over rows, and the table has none.")
        self.frame = frame.sample(rows, random_state=np.random.default_rng(seed)) if len(frame) > rows else frame
        weighted = outcome.weights and set(outcome.terms[1].columns) <= set(frame.columns)
        self.weight = outcome.weight(self.frame) if weighted else np.ones(len(self.frame))
        self.fitted, self.posterior, self.draws, self.seed = fitted, fitted.posterior.debiased(), draws, seed
        self.tails = [(1 - level) / 2, (1 + level) / 2]
        self.parameter = None if parameter is None else fitted.position(parameter)
        self.classes, self.chosen, self.title = outcome.classes or [], [], parameter or f"mean of {outcome.name}"
        scored = family.kind == "ordinal" and not any(isinstance(item, str) for item in self.classes)
        if label is not None:
            self.chosen = labels.codes([label], self.classes).tolist()
            if parameter is not None or not self.classes:
                raise InputError("label= picks a class's probability, so it needs classes and goes without parameter=.")
            if self.chosen[0] < 0:
                raise unknown("class", label, self.classes)
        elif self.classes and parameter is None and not scored:
            self.chosen = list(range(len(self.classes)))[len(self.classes) == 2 :]
        if self.chosen:
            self.title = f"probability of {self.classes[self.chosen[-1]]}"
        self.levels, self.dates = _kinds(fitted)

    def averages(self, frame: pd.DataFrame, shares: Tensor, parameter: int | None) -> Tensor:
        """The quantity summed over rows with each set of shares (sets, rows): (draws, sets, classes)."""
        problem, total = self.fitted.problem, torch.zeros((), dtype=torch.float64)
        for batch in self.fitted.design.encode(frame).batch.chunks(max(16, 2**20 // (self.draws * problem.q**2))):
            z = fields.joint(self.posterior, batch, self.draws, self.seed)[0]
            eta, family = problem.eta(z, batch), problem.family.given(batch.trials)
            if parameter is not None:
                values = tables.natural(self.fitted, eta, z)[..., parameter, None]
            elif self.chosen:
                values = family.probabilities(eta)[..., self.chosen]
            elif self.classes:
                values = family.probabilities(eta) @ eta.new_tensor(self.classes)[:, None]
            else:
                values = family.mean(eta)[..., None]
            total = total + shares[:, batch.row] @ values
        return total

    def table(
        self, columns: Sequence[str] | None, base: Mapping[str, Any], step: Mapping[str, float], by: str | None
    ) -> pd.DataFrame:
        columns = [columns] if isinstance(columns, str) else list(self.levels if columns is None else columns)
        for name in (*columns, *base, *step):
            self._check(name)
        sets, shares = self._sets(by)
        typical = self.averages(self.frame, shares, self.parameter)
        family, rows = self.fitted.problem.family, []
        if self.parameter is None:
            positive = not family.valid(np.array([-1.0]))[0] or bool(self.chosen)
        else:
            positive = tables.link_names(self.fitted)[self.parameter] != self.fitted.names[self.parameter]
        for name in columns:
            for contrast in self._contrasts(name, base.get(name), step.get(name)):
                weights = shares if contrast.width is None else shares / torch.tensor(contrast.width)
                before, after = (self.averages(self._with(name, v), weights, self.parameter) for v in contrast[1:3])
                ratio = after / before if contrast.width is None else ((after - before) / typical).exp()
                rows += self._rows(name, contrast.name, sets, after - before, ratio if positive else None)
            if (slope := f"slope_{name}") in self.fitted.names and self.parameter is None:
                average = self.averages(self.frame, shares, self.fitted.position(slope))
                rows += self._rows(name, "average slope (link scale)", sets, average, None)
        names = ["column", "contrast", "by", "class", "effect", "lower", "upper", "ratio", "ratio_lower", "ratio_upper"]
        table = pd.DataFrame(rows, columns=names)
        table["importance"] = table["column"].map(self.importance(columns)).astype(float)
        return table.drop(columns=["by"] * (by is None) + ["class"] * (not self.chosen) + names[-3:] * (not positive))

    def importance(self, columns: Sequence[str]) -> dict[str, float]:
        """The rise in mean NLL when a column is shuffled. Empty if the table has no response."""
        needed = {name for term in self.fitted.design.outcome.terms for name in term.columns}
        if not needed <= set(self.frame.columns):
            return {}

        def loss(frame: pd.DataFrame) -> float:
            rows = self.fitted.observed(frame)
            assert rows.y is not None
            return -float(
                self.fitted.predictive(rows).log_likelihood(rows.y, rows.censored) @ rows.weight / rows.weight.sum()
            )

        order, usual = np.random.default_rng(self.seed).permutation(len(self.frame)), loss(self.frame)
        return {name: loss(self._with(name, self.frame[name].array[order])) - usual for name in columns}

    def curve(self, name: str) -> pd.DataFrame:
        self._check(name)
        grid: Any = self.levels[name]
        if grid is None:
            quantiles = np.nanquantile(self._numbers(name), np.linspace(0.02, 0.98, 15), method="nearest")
            grid = self._typed(name, np.unique(quantiles))
        grid, shares = list(grid)[:MAX_LEVELS], self._sets(None)[1]
        draws = torch.cat(
            [self.averages(self._with(name, value), shares, self.parameter)[..., -1] for value in grid], 1
        )
        lower, upper = np.quantile(draws.numpy(), self.tails, axis=0)
        values = grid if self.levels[name] is None else [str(value) for value in grid]
        return pd.DataFrame({"value": values, "mean": draws.mean(0).numpy(), "lower": lower, "upper": upper})

    def _check(self, name: str) -> None:
        if name not in self.levels:
            raise unknown("column of the fit called", name, self.levels)

    def _with(self, name: str, values: Any) -> pd.DataFrame:
        frame = self.frame.copy(deep=False)
        frame[name] = values
        return frame

    def _numbers(self, name: str) -> np.ndarray:
        values = (days if name in self.dates else numbers)(column_term(name).evaluate(self.frame))
        return np.where(np.isfinite(values), values, np.nan)

    def _typed(self, name: str, values: np.ndarray) -> Any:
        return pd.to_datetime(values, unit="D") if name in self.dates else values

    def _contrasts(self, name: str, base: Any, step: float | None) -> Iterator[Contrast]:
        levels = self.levels[name]
        if levels is None:
            x = self._numbers(name)
            found = np.unique(x[~np.isnan(x)])
            if step is not None:
                check_number(f"The step of {name!r}", step, -np.inf)
                yield Contrast(f"{step:+g}", self._typed(name, x), self._typed(name, x + step))
                return
            if found.tolist() != [0, 1]:
                if base is not None:
                    raise InputError(f"{name!r} is a number, so it takes a step, not a base level.")
                yield self._derivative(name, x, found)
                return
            levels = [0, 1]
        elif step is not None:
            raise InputError(f"{name!r} has levels, so it takes a base level, not a step.")
        first = 0 if base is None else int(labels.codes([base], levels)[0])
        if first < 0:
            raise unknown(f"level of {name!r} called", base, levels)
        for level in (levels[:first] + levels[first + 1 :])[:MAX_LEVELS]:
            yield Contrast(f"{level} against {levels[first]}", levels[first], level)

    def _derivative(self, name: str, x: np.ndarray, found: np.ndarray) -> Contrast:
        """A central difference that stays within the column's range."""
        below, above = x, x + 1
        if len(found) > 1:
            half = 0.05 * np.ptp(np.quantile(found, [0.16, 0.84]))
            below, above = np.maximum(x - half, found[0]), np.minimum(x + half, found[-1])
        width = np.where(above > below, above - below, np.inf)
        return Contrast(
            "per day" if name in self.dates else "per unit", self._typed(name, below), self._typed(name, above), width
        )

    def _sets(self, by: str | None) -> tuple[list, Tensor]:
        codes, names = np.zeros(len(self.frame)), pd.Index([None])
        if by is not None:
            values = column_term(by).evaluate(self.frame)
            if kind_of(values) == "number" and values.nunique() > 10:
                values = pd.qcut(pd.Series(numbers(values)), 4, duplicates="drop")
            codes, names = pd.factorize(values, sort=True, use_na_sentinel=False)
            if len(names) > MAX_LEVELS:
                raise InputError(f"by={by!r} has {len(names):,} levels; the limit is {MAX_LEVELS}.")
        shares = torch.tensor((codes == np.arange(len(names))[:, None]) * self.weight)
        return [f"{by} = {name}" for name in names], shares / shares.sum(1, keepdim=True)

    def _rows(self, name: str, contrast: str, sets: list, difference: Tensor, ratio: Tensor | None) -> list[list]:
        rows = []
        for at, split in enumerate(sets):
            for index in range(difference.shape[2]):
                draws = difference[:, at, index].numpy()
                ratios = [np.nan] * 3 if ratio is None else np.quantile(ratio[:, at, index].numpy(), [0.5, *self.tails])
                label = self.classes[self.chosen[index]] if self.chosen else None
                rows.append([name, contrast, split, label, draws.mean(), *np.quantile(draws, self.tails), *ratios])
        return rows


def _kinds(fitted: Fitted) -> tuple[dict[str, list | None], set[str]]:
    """The levels of each column that the fit uses, None for numbers; and which columns are dates."""
    levels: dict[str, list | None] = {}
    for item in (*fitted.design.slopes, *fitted.design.inputs):
        for name in item.term.columns:
            known = None if isinstance(item, NumberInput) or not item.term.plain else item.levels
            levels[name] = levels.get(name) or known
    dates = {item.term.name for item in fitted.design.inputs if not isinstance(item, LevelInput) and item.date}
    return levels, dates
