"""What the groups mean for the networks' inputs, and for the rows that are held out."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.training.references.statistics import by_group

MANY_GROUPS = 200  # from here on, enough groups can be held out to stop a network that sees group-level columns
STEADY = 1e-12  # the share of a column's variance within groups that rounding may leave of none
CROWD = 8  # groups that share a pattern of such columns on average, among which a network can pick out none
SOLVED_TERMS = 128  # inputs x q in the linear term that pooling solves for, whose cost grows with their square
SOLVED_ENTRIES = 2**21  # groups x q x those terms, for one member


class Arrangement(NamedTuple):
    held_out: int | None  # the factor whose groups are held out whole
    hidden: list[int]  # inputs by which a network could tell groups apart that are not, so that they enter linearly
    solved: list[int]  # further inputs with a linear term that is solved for with the references

    @classmethod
    def of(cls, problem: Problem, rows: Rows) -> "Arrangement":
        if rows.group is None:
            return cls(None, [], [])
        within = _within(rows.x.double(), rows.group, problem.groups)
        level = torch.isin(torch.arange(problem.inputs), torch.tensor(problem.group_level, dtype=torch.long))
        steady, sizes = (within < STEADY) & level, [len(groups) for groups in problem.factors]
        for telling, codes in zip(steady, rows.group.T, strict=True):
            telling[_harmless(rows.x, codes, telling.nonzero()[:, 0].tolist())] = False
        able = [at for at, size in enumerate(sizes) if size >= MANY_GROUPS and steady[at].any() and rows.fold is None]
        held_out = min(able, key=sizes.__getitem__, default=None)  # the coarsest, which takes its children along
        if held_out is not None:
            steady[_within(rows.group[:, [held_out]].double(), rows.group, problem.groups)[:, 0] < STEADY] = False
        hidden = steady.any(0).nonzero()[:, 0].tolist()
        terms = min(SOLVED_TERMS, SOLVED_ENTRIES // (problem.groups * problem.q))
        room = terms // problem.q - 1 - len(hidden) if "additive" in problem.components else 0
        slowest_first = [index for index in within.amin(0).argsort(stable=True).tolist() if index not in hidden]
        return cls(held_out, hidden, sorted(slowest_first[: max(room, 0)]))


def _harmless(x: Tensor, codes: Tensor, steady: list[int]) -> list[int]:
    """As many of a factor's own columns as leave its groups in crowds, such as a trial's arm. The coarsest go first."""
    values = x.numpy()[np.unique(codes, return_index=True)[1]]
    ranks = {index: np.unique(values[:, index], return_inverse=True)[1] for index in steady}
    pattern = np.zeros(len(values), dtype=np.int64)
    found: list[int] = []
    for index in sorted(steady, key=lambda index: ranks[index].max()):
        patterns, finer = np.unique(pattern * len(values) + ranks[index], return_inverse=True)
        if len(patterns) * CROWD <= len(values):
            pattern, found = finer, [*found, index]
    return found


def _within(x: Tensor, group: Tensor, groups: int) -> Tensor:
    """The share of each column's variance that lies within the groups of each factor: (factors, columns)."""
    means = by_group(x, group, groups) / by_group(x.new_ones(len(x), 1), group, groups).clamp_min(1)
    squares = torch.stack([(x - means[codes]).square().sum(0) for codes in group.T])
    return squares / (x - x.mean(0)).square().sum(0).clamp_min(1e-300)
