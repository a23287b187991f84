"""Sums over the rows of each group. The rows lie along `dim`."""

from torch import Tensor

from anchornet.runtime import add_rows


def add_by_group(total: Tensor, values: Tensor, group: Tensor | None, dim: int = 0) -> Tensor:
    """In place, so that a pass in small chunks costs nothing for the groups that a chunk lacks."""
    return total if group is None else add_rows(total, dim, group, values)


def by_group(values: Tensor, group: Tensor | None, groups: int, dim: int = 0) -> Tensor:
    """Without groups, that axis of the result is empty."""
    return add_by_group(values.new_zeros(*values.shape[:dim], groups, *values.shape[dim + 1 :]), values, group, dim)
