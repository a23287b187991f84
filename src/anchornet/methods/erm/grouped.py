"""What the groups mean for the networks' inputs, and for the rows that are held out."""

import os
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.problem import Problem
from anchornet.methods.references import by_group

MANY_GROUPS = int(
    os.environ.get("MG", 200)
)  # from here on, enough groups can be held out to stop a network that sees group-level columns
STEADY = float(
    os.environ.get("ST", 1e-9)
)  # the share of its variance within groups, under which a column is constant there
SOLVED_TERMS = 128  # inputs x q in the linear term that pooling solves for, whose cost grows with their square
SOLVED_ENTRIES = 2**21  # groups x q x those terms, for one member


class Arrangement(NamedTuple):
    held_out: int | None  # the factor whose groups are held out whole
    hidden: list[int]  # inputs by which a network could tell groups apart that are not, so that they enter linearly
    solved: list[int]  # further inputs with a linear term that is solved for with the references

    @classmethod
    def of(cls, problem: Problem, rows: Batch) -> "Arrangement":
        if rows.group is None:
            return cls(None, [], [])
        within = _within(rows.x.double(), rows.group, problem.groups)
        level = torch.isin(torch.arange(problem.inputs), torch.tensor(problem.group_level, dtype=torch.long))
        steady, sizes = (within < STEADY) & (level | (STEADY > 1e-6)), [len(groups) for groups in problem.factors]
        able = [at for at, size in enumerate(sizes) if size >= MANY_GROUPS and steady[at].any()]
        held_out = min(able, key=sizes.__getitem__, default=None)  # the coarsest, which takes its children along
        if held_out is not None:
            steady[_within(rows.group[:, [held_out]].double(), rows.group, problem.groups)[:, 0] < 1e-12] = False
        hidden = steady.any(0).nonzero()[:, 0].tolist()
        terms = min(SOLVED_TERMS, SOLVED_ENTRIES // (problem.groups * problem.q))
        room = terms // problem.q - 1 - len(hidden) if "additive" in problem.components else 0
        slowest_first = [index for index in within.amin(0).argsort(stable=True).tolist() if index not in hidden]
        return cls(held_out, hidden, sorted(slowest_first[: max(room, 0)]))


def _within(x: Tensor, group: Tensor, groups: int) -> Tensor:
    """The share of each column's variance that lies within the groups of each factor: (factors, columns)."""
    means = by_group(x, group, groups) / by_group(x.new_ones(len(x), 1), group, groups).clamp_min(1)
    squares = torch.stack([(x - means[codes]).square().sum(0) for codes in group.T])
    return squares / (x - x.mean(0)).square().sum(0).clamp_min(1e-300)
