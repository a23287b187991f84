"""The references' posterior precision, given everything that the groups share. Leading dimensions are members."""

from functools import cached_property

import torch
from torch import Tensor

from anchornet import failures
from anchornet.training.references.links import Equations, Links, links_for
from anchornet.training.references.statistics import Cells, by_group, for_groups

TOLERANCE, ROUGH_TOLERANCE = (
    1e-6,
    1e-3,
)  # of an iterative solve's relative residual; the second, for a step that is repeated


def conditional_root(information: Tensor, spread: Tensor) -> Tensor:
    """A root of (information + 1 / s^2)^-1, which stays finite where s is 0.

    `information` is (..., groups, q, q) and `spread` is (..., groups, q). A group whose information is not positive
    keeps its prior.
    """
    s = spread[..., None]
    identity = torch.eye(spread.shape[-1], dtype=s.dtype, device=s.device)
    factor, status = torch.linalg.cholesky_ex(information * s * s.mT + identity)
    failed = (status != 0) | ~factor.isfinite().flatten(-2).all(-1)
    failures.record("factorisations for a group", int(failed.sum()))
    factor = torch.where(failed[..., None, None], identity, factor)
    return s * torch.linalg.solve_triangular(factor.mT, identity, upper=True)


class Precision:
    """From the `information` of each cell, (..., cells, q, q), and each factor's `spread`, (..., factors, q).

    The information is about the sum of a cell's references, each first multiplied by its entry of `maps`, if there
    are any: (..., cells, factors, q, q). `root` is that of each group's covariance given all the other references.
    With one factor that is all there is.
    """

    def __init__(
        self, cells: Cells, information: Tensor, spread: Tensor, *, maps: Tensor | None = None, rough: bool = False
    ) -> None:
        self.cells, self.prior, dim = cells, for_groups(cells.factors, spread), information.ndim - 3
        if maps is not None:
            own = cells.from_maps(maps.mT @ information[..., None, :, :] @ maps, dim)
        elif len(cells.factors) > 1:
            own = by_group(information, cells.group.to(spread.device), cells.groups, dim)
        else:
            own = information
        self.root = conditional_root(own, self.prior)
        self.links: Links | None = None
        if len(cells.factors) > 1:
            equations = Equations(cells, information, maps, self.root, self.prior)
            self.links = links_for(equations, ROUGH_TOLERANCE if rough else TOLERANCE)

    def solve(self, right: Tensor) -> Tensor:
        """The covariance times (..., groups, q, columns)."""
        whitened = self.root.mT @ right
        return self.root @ (whitened if self.links is None else self.links.solve(whitened))

    def times(self, vectors: Tensor) -> Tensor:
        """The covariance times (..., groups, q)."""
        return self.solve(vectors[..., None])[..., 0]

    @cached_property
    def variances(self) -> Tensor:
        """(..., groups, q). With sparse links they are unbiased estimates, and good only in their sums by factor."""
        return self.root.square().sum(-1) if self.links is None else self.links.variances()

    @cached_property
    def independent_root(self) -> Tensor:
        """`root`, narrowed so that the groups' errors can be taken as independent in a training row's sum.

        Under `root` a school and its district would both claim what the same rows tell. The rows' leverages sum to how
        far all the references are determined, and the narrowing restores that sum.
        """
        if self.links is None:
            return self.root
        prior = self.prior.square().clamp_min(torch.finfo(self.prior.dtype).tiny)
        alone = torch.where(self.prior > 0, 1 - self.root.square().sum(-1) / prior, 0.0)
        excess = ((self.variances - self.root.square().sum(-1)) / prior).sum(-2, keepdim=True)
        overlap = (excess / alone.square().sum(-2, keepdim=True).clamp_min(1e-12)).clamp(0, 1)
        return self.root * (1 - overlap * alone).clamp_min(0).sqrt()[..., None]

    def errors(self) -> tuple[Tensor, Tensor | None]:
        """For one member, the references' errors as `root` @ u + `shared` @ e, where each group has a u of its own.

        Only the largest factor keeps a root. `shared` is (groups, q, terms), and None with one factor.
        """
        if self.links is None:
            return self.root, None
        shared = self.root @ self.links.shared()
        kept = torch.zeros_like(self.root)
        kept[self.links.largest] = self.root[self.links.largest]
        return kept, shared[..., shared.any(0).any(0)]
