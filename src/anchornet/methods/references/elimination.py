"""Each group's reference, solved for given everything that the groups share. Leading dimensions broadcast."""

from typing import NamedTuple

import torch
from torch import Tensor

from anchornet import failures


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def conditional_root(information: Tensor, spread: Tensor) -> Tensor:
    """A root of (information + 1 / s^2)^-1, which stays finite where s is 0.

    `information` is (..., groups, q, q) and `spread` is (..., q). A group whose information is not positive keeps
    its prior.
    """
    s = spread[..., None, :, None]
    identity = torch.eye(spread.shape[-1], dtype=s.dtype, device=s.device)
    factor, status = torch.linalg.cholesky_ex(information * s * s.mT + identity)
    failed = (status != 0) | ~factor.isfinite().flatten(-2).all(-1)
    failures.record("factorisations for a group", int(failed.sum()))
    factor = torch.where(failed[..., None, None], identity, factor)
    return s * torch.linalg.solve_triangular(factor.mT, identity, upper=True)


class Elimination(NamedTuple):
    """When the shared terms move by e, a group's reference moves by -coupling @ e, and has `root` about that."""

    root: Tensor  # (groups, q, q)
    coupling: Tensor  # (groups, q, terms)
    absorbed: Tensor  # (terms, terms): the information about the shared terms that the references take away

    @classmethod
    def of(cls, information: Tensor, cross: Tensor, spread: Tensor) -> "Elimination":
        """`cross` is the information between each reference and the shared terms: (groups, q, terms)."""
        root = conditional_root(information, spread)
        coupling = root @ (root.mT @ cross)
        return cls(root, coupling, cross.flatten(0, 1).T @ coupling.flatten(0, 1))
