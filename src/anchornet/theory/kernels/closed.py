"""Closed forms of E[phi(u) phi(v)] and E[phi'(u) phi'(v)], for centred normal u and v with covariance k.

A dual splits that work in two. `rows` turns each row's variance into a column of features, once; `pair` combines the
features of two rows with their covariance, elementwise.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# A correlation this close to 1 or -1 is rounding error. Left alone, its arccos would be wrong by 1e-8, and a deep
# chaotic network would drive two copies of a row apart.
SNAP = 2.0**-46
TAU = 2 * math.pi


class Rows(NamedTuple):
    """A table of shape (features, rows), and each row's E[phi^2] and E[phi'^2]."""

    table: Tensor
    value: Tensor
    slope: Tensor | None


class Dual(ABC):
    """The two expectations of one activation. The second is None unless `tangent` is set."""

    def __init__(self, tangent: bool) -> None:
        self.tangent = tangent

    @abstractmethod
    def features(self, q: Tensor) -> Tensor: ...

    @abstractmethod
    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        """For k of shape (n, m), the features a and b have shapes (features, n, 1) and (features, 1, m)."""

    def rows(self, q: Tensor) -> Rows:
        table = self.features(q)
        return Rows(table, *self.pair(q, table, table))


def roots(q: Tensor) -> Tensor:
    """sqrt(q) stacked on its reciprocal. Both are 0, with gradient 0, where q is 0."""
    positive = q > 0
    root = torch.where(positive, q, 1.0).sqrt()
    return torch.stack([root, 1 / root]) * positive


def snap(rho: Tensor) -> Tensor:
    return torch.where(rho.abs() > 1 - SNAP, rho.sign(), rho)


class _Arc(torch.autograd.Function):
    """rho -> (sin t + rho (pi - t), pi - t), with t = arccos(rho). The second has a cusp at 1, given slope 0."""

    @staticmethod
    def forward(ctx: Any, rho: Tensor) -> tuple[Tensor, Tensor]:
        rho = snap(rho)
        sine, angle = (1 - rho).mul_(1 + rho).sqrt_(), rho.neg().acos_()
        ctx.save_for_backward(sine, angle)
        ctx.set_materialize_grads(False)
        return torch.addcmul(sine, rho, angle), angle

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_value: Tensor | None, by_angle: Tensor | None) -> Tensor:
        sine, angle = ctx.saved_tensors
        total = torch.zeros_like(angle) if by_value is None else by_value * angle
        if by_angle is None:
            return total
        # Between equal rows the angle has a corner, and its slope is taken as zero.
        return total.addcmul_(by_angle, torch.where(sine > 0, sine.reciprocal(), 0.0))


class Relu(Dual):
    """max(z, leak z): the arc-cosine kernel of Cho and Saul (2009), plus a linear part."""

    def __init__(self, tangent: bool, leak: float = 0.0) -> None:
        super().__init__(tangent)
        self.leak = leak

    def features(self, q: Tensor) -> Tensor:
        return roots(q)

    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        gain = (1 - self.leak) ** 2 / TAU
        arc, angle = _Arc.apply(k * a[1] * b[1])
        value = arc * (gain * a[0]) * b[0]
        return value + self.leak * k if self.leak else value, gain * angle + self.leak if self.tangent else None


class _Smooth(Dual):
    """Activations made of the normal cdf, whose kernels depend on the angle with sine k / sqrt((1 + q) (1 + q'))."""

    def features(self, q: Tensor) -> Tensor:
        v = 1 / (1 + q)
        return torch.stack([v.sqrt(), q * v, v, (1 + q).sqrt() * q * v])

    @staticmethod
    def angle(k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The angle, its tangent, its cosine, and 1 / sqrt((1 + q) (1 + q'))."""
        scale, most = a[0] * b[0], a[1] * b[1]
        sine = k * scale
        # 1 - sine^2 as a sum of terms that are not negative, so that it stays right at large norms.
        gap = torch.addcmul(most, sine, sine, value=-1)
        cosine = (torch.addcmul(a[2], a[1], b[2]) + gap * (gap > 2 * SNAP * most)).sqrt()
        tangent = sine / cosine
        return tangent.atan(), tangent, cosine, scale


class Erf(_Smooth):
    """erf(z) (Williams 1997)."""

    def features(self, q: Tensor) -> Tensor:
        return super().features(2 * q)

    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        angle, _, cosine, scale = self.angle(2 * k, a, b)
        return 2 / math.pi * angle, 4 / math.pi * scale / cosine if self.tangent else None


class Gelu(_Smooth):
    """z Phi(z) (Tsuchida et al. 2021). The second expectation is the derivative of the first in k."""

    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        angle, tangent, cosine, scale = self.angle(k, a, b)
        angle = angle + math.pi / 2
        value = (k * angle + cosine * torch.addcmul(a[3] * b[3], tangent.square(), scale)) / TAU
        if not self.tangent:
            return value, None
        return value, torch.addcmul(angle, tangent, a[2] + b[2] + (scale / cosine).square()) / TAU
