"""Sums over the rows of each group, and of each combination of groups. `group` is (rows, factors)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem, factor_of
from anchornet.runtime import add_rows, scrambled

MAX_ENTRIES = 2**28  # of the information by cell, over all members: 2 GB


def add_by_group(total: Tensor, values: Tensor, group: Tensor | None, dim: int = 0) -> Tensor:
    """The rows lie along `dim`. In place, so that a small chunk costs nothing for the groups that it lacks."""
    for codes in () if group is None else group.unbind(-1):
        add_rows(total, dim, codes, values)
    return total


def by_group(values: Tensor, group: Tensor | None, groups: int, dim: int = 0) -> Tensor:
    """Without groups, that axis of the result is empty."""
    return add_by_group(values.new_zeros(*values.shape[:dim], groups, *values.shape[dim + 1 :]), values, group, dim)


def for_groups(factors: list[range], values: Tensor) -> Tensor:
    """From (..., factors, q) to (..., groups, q)."""
    return values.index_select(-2, factor_of(factors).to(values.device))


def by_factor(factors: list[range], values: Tensor) -> Tensor:
    """The sums from (..., groups, q) to (..., factors, q)."""
    return by_group(values, factor_of(factors)[:, None].to(values.device), len(factors), values.ndim - 2)


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of groups that some rows have. With one factor they are its groups."""

    factors: list[range]  # the numbers of each one's groups
    group: Tensor  # (cells, factors); `of` puts them in the order of their keys

    def __len__(self) -> int:
        return len(self.group)

    @classmethod
    def of(cls, problem: Problem, batches: Iterable[Rows], members: int = 1) -> "Cells":
        """Several factors take a pass over the rows."""
        if len(problem.factors) < 2:
            return cls(problem.factors, torch.arange(problem.groups)[:, None])
        most, found = MAX_ENTRIES // (members * problem.q**2), []
        for batch in batches:
            assert batch.group is not None
            found.append(batch.group)
            if sum(map(len, found)) > 2 * len(found[0]):  # merging at each doubling keeps the pass linear
                found = [_distinct(torch.cat(found), most)]
        return cls(problem.factors, _distinct(torch.cat(found), most))

    @property
    def groups(self) -> int:
        return sum(map(len, self.factors))

    @cached_property
    def keys(self) -> Tensor:
        return _keys(self.group)

    def position(self, group: Tensor | None) -> Tensor | None:
        """Each row's cell, as a column."""
        if group is None or len(self.factors) == 1:
            return group
        return torch.searchsorted(self.keys, _keys(group)).to(group.device)[:, None]

    def from_maps(self, values: Tensor, dim: int) -> Tensor:
        """The sums by group of values that differ by factor. Their cells lie along `dim`, and then their factors."""
        codes = self.group.to(values.device).view(-1, 1)
        return by_group(values.flatten(dim, dim + 1), codes, self.groups, dim)


def _keys(group: Tensor) -> Tensor:
    """A pseudo-random name for each combination. Two of ten million share one with a chance of 3 in a million."""
    return torch.from_numpy(scrambled(group.cpu().numpy()).sum(1, dtype=np.uint64).view(np.int64))


def _distinct(group: Tensor, most: int) -> Tensor:
    first = np.unique(_keys(group).numpy(), return_index=True)[1]
    if len(first) > most:
        raise InputError(
            f"The rows have over {most:,} combinations of groups, which is the limit for this family and method. "
            "Use fewer factors, fewer members or method='linear'."
        )
    return group[first]
