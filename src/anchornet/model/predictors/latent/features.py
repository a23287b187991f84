"""The columns that the weights multiply, and which entry of z each weight feeds."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.latent.bases import Basis

REFERENCE, ADDITIVE, MULTIPLICATIVE, MODULATED = range(4)
EVERY = -1


class Span(NamedTuple):
    """Adjacent columns of a basis whose weights share a prior variance."""

    size: int
    variance: float  # a typical value: where its estimate starts, and the scale of its prior
    learnt: bool = True
    kept: bool = False  # whether the estimate is kept off zero, so that intervals for the weights mean something
    output: int = EVERY  # the entry of z that it is for


class Slot(NamedTuple):
    """A span of weights that feeds one entry of z."""

    output: int
    component: int
    start: int  # its first column in Features.base
    span: Span
    reference: int = -1  # the entry of the first-pass reference that multiplies it, if any


@dataclass(frozen=True, eq=False)
class Layout:
    """The slots' fields, weight by weight."""

    output: Tensor
    component: Tensor
    reference: Tensor
    column: Tensor

    @classmethod
    def of(cls, slots: list[Slot]) -> "Layout":
        """They must be in the order of their outputs."""
        sizes = torch.tensor([slot.span.size for slot in slots])
        table = torch.tensor([(slot.output, slot.component, slot.reference) for slot in slots])
        columns = torch.cat([slot.start + torch.arange(slot.span.size) for slot in slots])
        output, component, reference = table.repeat_interleave(sizes, 0).T.contiguous()
        return cls(output, component, reference, columns)


@dataclass(frozen=True, kw_only=True, eq=False)
class Features:
    layout: Layout
    a: Basis
    centre: Tensor  # the mean of a's basis over the training rows
    # Where there are b or W:
    within: Tensor | None = None  # the inputs that W multiplies
    first: Tensor | None = None  # each group's first-pass deviation, a last row of zeros, and a last column of ones
    b: Basis | None = None
    projection: Tensor | None = None  # the regression of b's basis on 1 and W's inputs, over the training rows

    @cached_property
    def outputs(self) -> Tensor:
        """(weights, q): 1 where a weight feeds an entry of z."""
        return torch.nn.functional.one_hot(self.layout.output).double()

    def for_prediction(self) -> "Features":
        """Without what a subclass adds for training."""
        return Features(**{item.name: getattr(self, item.name) for item in fields(Features)})

    def base(self, x: Tensor, additive: bool = True) -> Tensor:
        """1, then a's basis (or zeros in its place), W's inputs and b's basis."""
        x, ones = x.double(), x.new_ones(len(x), 1, dtype=torch.float64)
        parts = [ones, self.a(x) - self.centre.to(x.device) if additive else x.new_zeros(len(x), len(self.centre))]
        if self.within is not None:
            parts.append(x[:, self.within.to(x.device)])
        if self.b is not None and self.projection is not None:
            parts.append(self.b(x) - torch.cat([ones, parts[-1]], 1) @ self.projection.to(x.device))
        return torch.cat(parts, 1)

    def design(self, batch: Rows, base: Tensor | None = None) -> Tensor:
        """(rows, weights)"""
        base = self.base(batch.x) if base is None else base
        design = base[:, self.layout.column.to(base.device)]
        if self.first is None or batch.group is None:
            return design
        return design * self.references(batch, batch.group, base)[:, self.layout.reference.to(base.device)]

    def references(self, batch: Rows, group: Tensor, base: Tensor) -> Tensor:
        """Each row's first-pass r - r0, and then a 1. An unseen group has the last line of `first`."""
        assert self.first is not None
        lines = self.first.to(base.device)[group.clamp(max=len(self.first) - 1)]
        return torch.cat([lines[..., :-1].sum(1), lines[:, 0, -1:]], 1)
