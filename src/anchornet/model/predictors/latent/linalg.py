"""Cholesky factors of matrices that rounding may have left indefinite."""

import torch
from torch import Tensor

from anchornet.errors import InputError

JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)


def cholesky(matrix: Tensor) -> tuple[Tensor, float]:
    """The lower factor, and the share by which the diagonal had to be raised. It is raised in place."""
    diagonal = matrix.diagonal(dim1=-2, dim2=-1)
    original = diagonal.clone()
    for jitter in JITTERS:
        diagonal.copy_(original * (1 + jitter))
        # The transpose is the same matrix in the order that LAPACK reads, which saves a slow copy.
        factor, failed = torch.linalg.cholesky_ex(matrix.mT)
        if not failed.any():
            return factor, jitter
    raise InputError("The fit's equations are singular or not finite. Check the table for extreme values or weights.")


def whiten(factor: Tensor, rows: Tensor) -> Tensor:
    """rows @ inverse(factor).T"""
    return torch.linalg.solve_triangular(factor, rows.mT, upper=False).mT


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def jitter_notes(jitter: float) -> list[str]:
    return [f"A jitter of {jitter:g} times the diagonal was added to factorise a matrix."] if jitter else []
