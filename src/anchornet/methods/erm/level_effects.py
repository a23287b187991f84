"""Inputs for a column with many levels: what the other rows of each row's level say of it, shrunk by their number.

A level's own rows must not describe it to themselves, or the networks would read y from their inputs. So the rows are
cut into PARTS, of which each team holds one out, and there is a table of effects for every one or two parts left out.
A row's inputs come from the table without its own part, and without the part of the team that trains on it.
"""

import itertools
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.methods.problem import Problem
from anchornet.methods.splits import Split

PARTS = 8
LEFT_OUT = [(), *itertools.combinations_with_replacement(range(PARTS), 2)]  # by each table
TABLES = torch.tensor([[LEFT_OUT.index((min(a, b), max(a, b))) for a in range(PARTS)] for b in range(PARTS)])
KEEPS = torch.tensor([[part not in parts for parts in LEFT_OUT] for part in range(PARTS)], dtype=torch.float32)

MOST_CENTRES = 6  # of a label's many classes, the commonest get an effect each
PILOT_ROWS, PILOT_INPUTS = 50_000, 300  # at most, which bounds the pilot's time
ROUNDS = 4  # of backfitting. The networks mend what it leaves between nested columns
CHUNK = 2**13  # rows at a time
RATIOS = torch.logspace(-3, 2, 16)  # of the levels' variance to the rows', all equally likely beforehand
UNIT = 0.5  # of z: a large effect, which becomes an input of about 1


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """For each column, (levels, features): the effect on each centre, that on the spread, and each centre's doubt.

    Effects and doubts are posterior means and sds, on the scale of z.
    """

    tables: list[Tensor]

    @property
    def inputs(self) -> int:
        return sum(table.shape[-1] for table in self.tables)

    def filled(self, batch: Batch, inputs: int, which: Tensor | None = None) -> Batch:
        """With the levels' features after the first `inputs` of x. Stacked tables need `which` one each row takes."""
        assert batch.levels is not None
        columns = [batch.x[:, :inputs]]
        for table, codes in zip(self.tables, batch.levels.T, strict=True):
            found = table[codes] if which is None else table[codes, which]
            columns.append(torch.where(codes[:, None] >= 0, (found / UNIT).asinh(), 0.0).to(batch.x))
        return replace(batch, x=torch.cat(columns, 1))


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """The effects for every choice in LEFT_OUT, so that each table is (levels, choices, features)."""

    stacked: LevelEffects
    problem: Problem
    split: Split

    @classmethod
    def learn(cls, problem: Problem, source: Source, split: Split) -> "CrossFitted":
        pilot = _Pilot(problem, split, source.subset(PILOT_ROWS))
        centres, tables = len(pilot.centres), []
        sums = [Sums.zeros(levels, 2 * centres if problem.spreads.any() else centres) for levels in problem.levels]
        for rows in source.chunks(CHUNK):
            pilot.add_residuals(rows, sums)
        for own in sums:
            mean, doubt = _shrunk(own)
            tables.append(torch.cat([mean, doubt[..., :centres]], -1))
        return cls(LevelEffects(tables), problem, split)

    @property
    def whole(self) -> LevelEffects:
        """From all the rows, for new ones."""
        return replace(self.stacked, tables=[table[:, 0].clone() for table in self.stacked.tables])

    def source(self, source: Source, fold: int | None = None) -> Source:
        """As the team that holds out `fold` trains on it, or else as each row's own team scores it."""
        return source.mapped(partial(self._filled, fold))

    def _filled(self, fold: int | None, batch: Batch) -> Batch:
        own = _part(self.split, batch)
        return self.stacked.filled(batch, self.problem.inputs, TABLES[own, own if fold is None else fold % PARTS])


def _part(split: Split, batch: Batch) -> Tensor:
    return split.holdout([]).fold_of(batch) % PARTS


class Sums(NamedTuple):
    """Of some residuals, for each choice of rows."""

    weight: Tensor  # (levels, choices, 1)
    total: Tensor  # (levels, choices, features)
    squares: Tensor  # (choices, features)
    rows: Tensor  # (choices, 1)

    @classmethod
    def zeros(cls, levels: int, features: int) -> "Sums":
        choices = len(LEFT_OUT)
        shapes = (levels, choices, 1), (levels, choices, features), (choices, features), (choices, 1)
        return cls(*(torch.zeros(shape, dtype=torch.float32) for shape in shapes))

    def add(self, residuals: Tensor, weight: Tensor, codes: Tensor) -> "Sums":
        """In place, so that it costs nothing for the levels that these rows lack. A negative code is left out."""
        weight, codes = torch.where(codes[:, None, None] >= 0, weight, 0.0), codes.clamp_min(0)
        weighted = weight * residuals
        self.weight.index_add_(0, codes, weight)
        self.total.index_add_(0, codes, weighted)
        self.squares.add_((weighted * residuals).sum(0))
        self.rows.add_(weight.count_nonzero(0))
        return self


def _shrunk(sums: Sums) -> tuple[Tensor, Tensor]:
    """Each level's posterior mean and sd in the one-way model, at the posterior mean of its ratio of variances."""
    rows, tiny = sums.rows.clamp_min(1), torch.finfo(torch.float32).tiny
    mean = sums.total.sum(0) / sums.weight.sum(0).clamp_min(tiny)
    total, squares = sums.total - mean * sums.weight, sums.squares - mean * sums.total.sum(0)

    def noise(ratio: Tensor) -> Tensor:
        return ((squares - (total.square() / (sums.weight + 1 / ratio)).sum(0)) / rows).clamp_min(tiny)

    evidence = [-(rows * noise(ratio).log() + (sums.weight * ratio).log1p().sum(0)) / 2 for ratio in RATIOS]
    ratio = torch.stack(evidence, -1).softmax(-1) @ RATIOS
    precision = sums.weight + 1 / ratio
    return total / precision, (noise(ratio) / precision).sqrt()


class _Pilot:
    """For each choice of rows, a linear mixed model of the working response, so that a level is credited only with
    what the other columns and the groups leave. Arrays are (rows, choices, centres).
    """

    def __init__(self, problem: Problem, split: Split, rows: Batch) -> None:
        self.problem, self.split = problem, split
        leading = torch.tensor(problem.origin[: problem.family.leading])
        self.centres = leading.argsort(descending=True)[:MOST_CENTRES].tolist()
        information = self._information(rows)
        self.usual_information = rows.weight @ information / rows.weight.sum()
        self.usual_weight = rows.weight.mean()
        self.sizes = [*problem.levels, *map(len, problem.factors)]
        self._backfit(rows)

    def _backfit(self, rows: Batch) -> None:
        (left, weight), x = self._working(rows), self._regressors(rows)
        part, shares = _part(self.split, rows), weight.amax(1)
        grams = torch.stack([x[part == own].T @ (shares * x)[part == own] for own in range(PARTS)])
        prior = x.shape[1] * torch.eye(x.shape[1])  # the slopes together have a variance of 1
        prior[0, 0] = 1.0
        roots = torch.linalg.cholesky((torch.tensordot(KEEPS.T, grams, 1) + prior).double())
        self.slopes = x.new_zeros(x.shape[1], *left.shape[1:])
        self.effects = [x.new_zeros(size + 1, *left.shape[1:]) for size in self.sizes]  # the last is for no level
        for _ in range(ROUNDS):
            left = left + torch.tensordot(x, self.slopes, 1)
            cross = torch.tensordot(x.T, weight * left, 1).transpose(0, 1).double()
            self.slopes = torch.cholesky_solve(cross, roots).transpose(0, 1).float().contiguous()
            left = left - torch.tensordot(x, self.slopes, 1)
            for effects, codes, size in zip(self.effects, self._codes(rows), self.sizes, strict=True):
                left = left + effects[codes]
                effects[:size] = _shrunk(Sums.zeros(size, len(self.centres)).add(left, weight, codes))[0]
                left = left - effects[codes]

    def add_residuals(self, rows: Batch, sums: list[Sums]) -> None:
        """Add to each column's sums what the pilot leaves to it."""
        left, weight = self._working(rows)
        own = [effects[codes] for effects, codes in zip(self.effects, self._codes(rows), strict=True)]
        left = left - torch.tensordot(self._regressors(rows), self.slopes, 1) - sum(own)
        for effects, codes, total in zip(own, self._codes(rows), sums, strict=False):
            residuals = left + effects
            if self.problem.spreads.any():
                residuals = torch.cat([residuals, residuals.abs()], -1)
            total.add(residuals, weight, codes)

    def _working(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """A step of Fisher scoring from the fit without covariates, and its weight: 0 where the row is left out."""
        information = self._information(rows)
        score = self.problem.score(torch.zeros(len(rows), self.problem.q), rows)[:, self.centres]
        weight = rows.weight / self.usual_weight * information[:, 0] / self.usual_information[0]
        kept = KEEPS[_part(self.split, rows)] * weight[:, None].float()
        return (score / information).float()[:, None].expand(-1, len(LEFT_OUT), -1), kept[..., None]

    def _information(self, rows: Batch) -> Tensor:
        """Without covariates, only an offset or trials tell one row's from another's."""
        some = replace(rows[:1] if rows.offset is None and rows.trials is None else rows, censored=None)
        z = torch.zeros(len(some), self.problem.q, dtype=torch.float64)
        information = self.problem.information(z, some, z).diagonal(0, -2, -1)[:, self.centres]
        return information.clamp_min(1e-9).expand(len(rows), -1)

    def _regressors(self, rows: Batch) -> Tensor:
        x = rows.x[:, :PILOT_INPUTS].float()
        return torch.nn.functional.pad(x if rows.t is None else torch.cat([x, rows.t.float()], 1), (1, 0), value=1.0)

    def _codes(self, rows: Batch) -> list[Tensor]:
        assert rows.levels is not None
        groups = () if rows.group is None else zip(rows.group.T, self.problem.factors, strict=True)
        return [*rows.levels.T, *(codes - own.start for codes, own in groups)]
