"""The columns that the weights multiply, and which entry of z each weight feeds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch

REFERENCE, ADDITIVE, MULTIPLICATIVE, MODULATED = range(4)


class Span(NamedTuple):
    """Adjacent columns of a basis whose weights share a prior variance."""

    size: int
    variance: float  # a typical value: where its estimate starts, and the scale of its prior
    learnt: bool = True
    kept: bool = False  # whether the estimate is kept off zero, so that intervals for the weights mean something


@dataclass(frozen=True)
class Basis(ABC):
    """Functions of x, defined by named tensors."""

    tensors: dict[str, Tensor]

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """(rows, columns), in float64 like x."""

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        return self(x) @ weights


class Block(NamedTuple):
    """A span of weights that feeds one entry of z."""

    output: int
    component: int
    start: int  # its first column in Features.base
    span: Span
    reference: int = -1  # the entry of the first-pass reference that multiplies it, if any


def layout(blocks: list[Block]) -> dict[str, Tensor]:
    """The blocks' fields, weight by weight. Blocks must be in the order of their outputs."""
    sizes = torch.tensor([block.span.size for block in blocks])
    fields = {
        name: torch.tensor([getattr(block, name) for block in blocks]).repeat_interleave(sizes)
        for name in ("output", "component", "reference")
    }
    return fields | {"column": torch.cat([block.start + torch.arange(block.span.size) for block in blocks])}


@dataclass(frozen=True)
class Features:
    """`tensors` holds a `layout`, and

    centre      the mean of a's basis over the training rows;
    within      the inputs that W multiplies;
    projection  the regression of b's basis on 1 and those inputs, over the training rows;
    first       each group's first-pass r - r0, a last row of zeros for unseen groups, and a last column of ones.
    """

    a: Basis
    b: Basis | None
    tensors: dict[str, Tensor]

    @cached_property
    def outputs(self) -> Tensor:
        """(weights, q): 1 where a weight feeds an entry of z."""
        return torch.nn.functional.one_hot(self.tensors["output"]).double()

    def base(self, x: Tensor, additive: bool = True) -> Tensor:
        """1, then a's basis (or zeros in its place), W's inputs and b's basis."""
        x, ones = x.double(), x.new_ones(len(x), 1, dtype=torch.float64)
        centre = self.tensors["centre"].to(x.device)
        parts = [ones, self.a(x) - centre if additive else x.new_zeros(len(x), len(centre))]
        if "within" in self.tensors:
            parts.append(x[:, self.tensors["within"].to(x.device)])
        if self.b is not None:
            parts.append(self.b(x) - torch.cat([ones, parts[-1]], 1) @ self.tensors["projection"].to(x.device))
        return torch.cat(parts, 1)

    def design(self, batch: Batch, base: Tensor | None = None) -> Tensor:
        """(rows, weights)"""
        base = self.base(batch.x) if base is None else base
        design = base[:, self.tensors["column"].to(base.device)]
        if "first" not in self.tensors or batch.group is None:
            return design
        return design * self.first(batch, batch.group, base)[:, self.tensors["reference"].to(base.device)]

    def first(self, batch: Batch, group: Tensor, base: Tensor) -> Tensor:
        """Each row's line of `first`."""
        first = self.tensors["first"].to(base.device)
        return first[group.clamp(max=len(first) - 1)]
