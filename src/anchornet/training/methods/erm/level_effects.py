"""Inputs for a column with many levels: what the other rows of each row's level say of it, shrunk by their number.

A level's own rows must not describe it to themselves, or the networks would read y from their inputs. So the rows are
cut into PARTS, one for each fold, and there is a table of effects for every one or two parts left out.
A row's inputs come from the table without its own part, and without the part that the members in training hold out.
"""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.ensemble.level_effects import LevelEffects
from anchornet.model.problem import Problem
from anchornet.training.folds.stopping import Split
from anchornet.training.references.one_way import Sums, shrunk

PARTS = 8
LEFT_OUT = [(), *itertools.combinations_with_replacement(range(PARTS), 2)]  # by each table
TABLES = torch.tensor([[LEFT_OUT.index((min(a, b), max(a, b))) for a in range(PARTS)] for b in range(PARTS)])
KEEPS = torch.tensor([[part not in parts for parts in LEFT_OUT] for part in range(PARTS)], dtype=torch.float32)

MOST_CENTRES = 6  # of a label's many classes, the commonest get an effect each
PILOT_ROWS, PILOT_INPUTS = 50_000, 300  # at most, which bounds the pilot's time
ROUNDS = 4  # of backfitting. The networks mend what it leaves between nested columns
CHUNK = 2**13  # rows at a time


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
        sums = [
            Sums.zeros(levels, len(LEFT_OUT), 2 * centres if problem.spreads.any() else centres)
            for levels in problem.levels
        ]
        for rows in source.chunks(CHUNK):
            pilot.add_residuals(rows, sums)
        for own in sums:
            mean, sd = shrunk(own)
            tables.append(torch.cat([mean, sd[..., :centres]], -1))
        return cls(LevelEffects(tables), problem, split)

    @property
    def whole(self) -> LevelEffects:
        """From all the rows, for new ones."""
        return replace(self.stacked, tables=[table[:, 0].clone() for table in self.stacked.tables])

    def without(self, fold: int) -> LevelEffects:
        """For the rows of that fold."""
        choice = TABLES[fold % PARTS, fold % PARTS]
        return replace(self.stacked, tables=[table[:, choice] for table in self.stacked.tables])

    def source(self, source: Source, fold: int | None = None) -> Source:
        """As the members that hold out `fold` train on it, or else as each row's own members score it."""
        return source.mapped(partial(self._filled, fold))

    def _filled(self, fold: int | None, batch: Rows) -> Rows:
        own = _part(self.split, batch)
        return self.stacked.filled(batch, self.problem.inputs, TABLES[own, own if fold is None else fold % PARTS])


def _part(split: Split, batch: Rows) -> Tensor:
    return split.holdout([]).fold_of(batch) % PARTS


class _Pilot:
    """For each choice of rows, a linear mixed model of the working response, so that a level is credited only with
    what the other columns and the groups leave. Arrays are (rows, choices, centres).
    """

    def __init__(self, problem: Problem, split: Split, rows: Rows) -> None:
        self.problem, self.split = problem, split
        leading = torch.tensor(problem.origin[: problem.family.leading])
        self.centres = leading.argsort(descending=True)[:MOST_CENTRES].tolist()
        information = self._information(rows)
        self.usual_information = rows.weight @ information / rows.weight.sum()
        self.usual_weight = rows.weight.mean()
        self.sizes = [*problem.levels, *map(len, problem.factors)]
        self._backfit(rows)

    def _backfit(self, rows: Rows) -> None:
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
                effects[:size] = shrunk(Sums.zeros(size, len(LEFT_OUT), len(self.centres)).add(left, weight, codes))[0]
                left = left - effects[codes]

    def add_residuals(self, rows: Rows, sums: list[Sums]) -> None:
        """Add to each column's sums what the pilot leaves to it."""
        left, weight = self._working(rows)
        own = [effects[codes] for effects, codes in zip(self.effects, self._codes(rows), strict=True)]
        left = left - torch.tensordot(self._regressors(rows), self.slopes, 1) - sum(own)
        for effects, codes, total in zip(own, self._codes(rows), sums, strict=False):
            residuals = left + effects
            if self.problem.spreads.any():
                residuals = torch.cat([residuals, residuals.abs()], -1)
            total.add(residuals, weight, codes)

    def _working(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """A step of Fisher scoring from the fit without covariates, and its weight: 0 where the row is left out."""
        information = self._information(rows)
        score = self.problem.score(torch.zeros(len(rows), self.problem.q), rows)[:, self.centres]
        weight = rows.weight / self.usual_weight * information[:, 0] / self.usual_information[0]
        kept = KEEPS[_part(self.split, rows)] * weight[:, None].float()
        return (score / information).float()[:, None].expand(-1, len(LEFT_OUT), -1), kept[..., None]

    def _information(self, rows: Rows) -> Tensor:
        """Without covariates, only an offset or trials tell one row's from another's."""
        some = replace(rows[:1] if rows.offset is None and rows.trials is None else rows, censored=None)
        z = torch.zeros(len(some), self.problem.q, dtype=torch.float64)
        information = self.problem.information(z, some, z).diagonal(0, -2, -1)[:, self.centres]
        return information.clamp_min(1e-9).expand(len(rows), -1)

    def _regressors(self, rows: Rows) -> Tensor:
        x = rows.x[:, :PILOT_INPUTS].float()
        return torch.nn.functional.pad(x if rows.t is None else torch.cat([x, rows.t.float()], 1), (1, 0), value=1.0)

    def _codes(self, rows: Rows) -> list[Tensor]:
        assert rows.levels is not None
        groups = () if rows.group is None else zip(rows.group.T, self.problem.factors, strict=True)
        return [*rows.levels.T, *(codes - own.start for codes, own in groups)]
