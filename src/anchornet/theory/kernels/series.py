"""Kernels as power series: expand the activation once a row, and each pair costs one Horner pass.

With f(sqrt(q) z) = sum_n c_n(q) h_n(z) in orthonormal Hermite polynomials, E[f(u) f(v)] = sum_n c_n(q) c_n(q') rho^n
(Mehler's formula). By Cauchy-Schwarz, the terms from N on add at most |rho|^N sqrt(t t'), where
t = E[f^2] - sum_{n<N} c_n^2 is known for each row.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from anchornet.errors import InputError, warn
from anchornet.theory.kernels.closed import Dual, Rows, roots, snap
from anchornet.theory.kernels.mixtures import Mixture
from anchornet.theory.networks import Activation

TOLERANCE = 1e-11  # of sqrt(E[f(u)^2] E[f(v)^2]), in each layer
WARN_ABOVE = 1e-8
TERMS = 256  # the most for a named activation, which has a mixture to fall back on
CUSTOM_TERMS = 2048
STAGE = 32
CHUNK = 128
MAX_REACH = 8  # the sqrt(q) past which the midpoint rule saves no nodes

# A table's features: the variance, the factor that turns k into the series' argument, the root of the share of
# E[f^2] that the series misses, and then the coefficients, those of phi and of phi' in turn if both are needed.
VARIANCE, SCALE, REST, HEAD = 0, 1, 2, 3


class _Horner(torch.autograd.Function):
    """sum_n a[n, i] b[n, j] rho[i, j]^n, without keeping a matrix for each term."""

    @staticmethod
    def forward(ctx: Any, rho: Tensor, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(rho, a, b)
        total = torch.zeros_like(rho)
        for n in reversed(range(len(a))):
            total.mul_(rho).addcmul_(a[n], b[n])
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rho, a, b = ctx.saved_tensors
        by_rho, by_a, by_b = torch.zeros_like(rho), torch.empty_like(a), torch.empty_like(b)
        power = grad.clone(memory_format=torch.contiguous_format)
        for n in range(len(a)):
            by_a[n], by_b[n] = power @ b[n].T, a[n].T @ power
            if n + 1 < len(a):
                by_rho.addcmul_(power * b[n + 1], a[n + 1], value=n + 1)
                power.mul_(rho)
        return by_rho, by_a, by_b


class Series(Dual):
    """A dual whose table holds coefficients."""

    @property
    def parts(self) -> int:
        """The functions that are expanded: phi, and for the tangent kernel its slope too."""
        return 2 if self.tangent else 1

    def sums(self, rho: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        step = self.parts
        return [_Horner.apply(rho, a[HEAD + part :: step], b[HEAD + part :: step]) for part in range(step)]


class Finite(Series):
    """A polynomial, exactly: the series runs in k itself, with coefficients E[phi^(n)(u)] / sqrt(n!)."""

    def __init__(self, tangent: bool, coefficients: tuple[float, ...]) -> None:
        super().__init__(tangent)
        self.coefficients = coefficients

    def features(self, q: Tensor) -> Tensor:
        table = [q, torch.ones_like(q), torch.zeros_like(q)]
        for n in range(len(self.coefficients)):
            table += [self._mean(q, n + part) / math.sqrt(math.factorial(n)) for part in range(self.parts)]
        return torch.stack(table)

    def _mean(self, q: Tensor, order: int) -> Tensor:
        total = torch.zeros_like(q)
        for m, coefficient in reversed(list(enumerate(self.coefficients[order::2]))):
            total = total * q + coefficient * math.factorial(order + 2 * m) / (2**m * math.factorial(m))
        return total

    def rows(self, q: Tensor) -> Rows:
        table = self.features(q)
        moments = torch.zeros_like(q)
        for term in table[HEAD:].unflatten(0, (-1, self.parts)).flip(0):
            moments = moments * q + term.square()
        return Rows(table, moments[0], moments[1] if self.tangent else None)

    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        sums = self.sums(k, a, b)
        return sums[0], sums[1] if self.tangent else None


@cache
def _rule(terms: int, reach: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes z > 0, weights for an even integrand, and weighted Hermite polynomials of shape (2, nodes, terms / 2).

    `reach` promises that the activation's poles lie pi / (2 reach) or more from the real z axis. The midpoint rule
    then converges geometrically once it resolves the last polynomial, and needs the fewest nodes. Otherwise
    Gauss-Legendre panels are short enough for that polynomial, and shrink geometrically towards 0, where an
    activation at a large norm changes fastest and where most have their kink.
    """
    if reach:
        step = 2 * math.pi / (math.sqrt(terms) + 6 + 27 * reach)
        z = np.arange(step / 2, 11, step)
        mass = np.full_like(z, step)
    else:
        width = 7 / math.sqrt(terms)
        edges = np.concatenate([[0], width * 4.0 ** np.arange(-20, 0), np.arange(width, 11 + width, width)])
        nodes, weights = np.polynomial.legendre.leggauss(12)
        half = np.diff(edges)[:, None] / 2
        z, mass = (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()
    mass = mass * np.exp(-(z**2) / 2) * math.sqrt(2 / math.pi)
    basis = [mass, mass * z]
    for n in range(1, terms - 1):
        basis.append((z * basis[n] - math.sqrt(n) * basis[n - 1]) / math.sqrt(n + 1))
    return z, mass, np.stack([np.stack(basis[parity::2], 1) for parity in (0, 1)])


class Hermite(Series):
    """Any activation. Pairs for which the series may miss more than TOLERANCE go to `fallback`, if there is one."""

    def __init__(self, tangent: bool, phi: Activation, fallback: Mixture | None) -> None:
        super().__init__(tangent)
        self.phi, self.fallback, self.warned = phi, fallback, False
        self.terms = TERMS if fallback else CUSTOM_TERMS

    def features(self, q: Tensor) -> Tensor:
        root, inverse = roots(q)
        parts = [self._expand(chunk) for chunk in root.split(CHUNK)]
        length = max(map(len, parts))
        body = torch.cat([torch.nn.functional.pad(part, (0, 0, 0, length - len(part))) for part in parts], 1)
        return torch.cat([q[None], inverse[None], body])

    def _expand(self, root: Tensor) -> Tensor:
        """The REST feature and the coefficients, with as many terms as these rows need."""
        top = max(root.tolist(), default=0.0)
        reach = max(math.ceil(top), 1) if self.fallback and top <= MAX_REACH else None
        z, mass, basis = (torch.as_tensor(array, device=root.device) for array in _rule(self.terms, reach))
        values = evaluate(self.phi.function, torch.stack([z, -z])[:, None] * root[:, None], self.tangent)
        # Twice the even and the odd part of phi and of phi', as (parity, function, row, node).
        halves = torch.stack([f[0] + sign * f[1] for sign in (1, -1) for f in values]).unflatten(0, (2, -1))
        tail = halves.square() @ mass
        total = tail.detach().sum(0).clamp(min=torch.finfo(z.dtype).tiny)
        stages = []
        for stage in basis.split(STAGE // 2, 2):
            stages.append((halves.flatten(1, 2) @ stage).unflatten(1, tail.shape[1:]))
            tail = tail - stages[-1].square().sum(-1)
            rest = (tail.detach().clamp(min=0).sum(0) / total).amax(0)
            if not (rest > TOLERANCE / 4).any():
                break
        # What is left of each parity becomes one last term. That keeps the kernel positive semidefinite, and makes it
        # exact at x = x' and x = -x'. It can double the bound.
        stages.append(roots(tail)[0][..., None])
        coefficients = torch.cat(stages, -1).permute(3, 0, 1, 2).flatten(0, 2) / 2
        return torch.cat([(2 * rest).sqrt()[None], coefficients])

    def rows(self, q: Tensor) -> Rows:
        table = self.features(q)
        moments = table[HEAD:].unflatten(0, (-1, self.parts)).square().sum(0)
        error = table[REST].detach().square()
        if self.fallback and (wide := error > TOLERANCE).any():
            exact = self.fallback.rows(q[wide])[1:]
            moments = moments.masked_scatter(wide, torch.stack([part for part in exact if part is not None]))
        elif not self.warned and (error > WARN_ABOVE).any():
            self.warned = True
            warn(
                f"The Hermite series of {self.phi.name} has not converged in {self.terms:,} terms: for nearly "
                f"parallel rows, a layer's kernel may be off by {float(error.max()):.0e} of its size. The activation "
                "has a kink, or the inputs are large; scale them down, or use a named activation."
            )
        return Rows(table, moments[0], moments[1] if self.tangent else None)

    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        rho = snap(k * a[SCALE] * b[SCALE])
        sums = self.sums(rho, a, b)
        if self.fallback and (hard := rho.abs() ** TERMS * a[REST] * b[REST] > TOLERANCE).any():
            i, j = hard.nonzero(as_tuple=True)
            exact = self.fallback.pair(k[i, j], a[None, VARIANCE, i, 0], b[None, VARIANCE, 0, j])
            sums = [part.index_put((i, j), new) for part, new in zip(sums, exact, strict=False) if new is not None]
        return sums[0], sums[1] if self.tangent else None


def evaluate(function: Callable[[Tensor], Tensor], z: Tensor, tangent: bool) -> list[Tensor]:
    """[phi(z)], or [phi(z), phi'(z)]."""
    if not tangent:
        return [_checked(function, z)]
    with torch.inference_mode(False), torch.enable_grad():
        point = z if z.requires_grad else z.clone().requires_grad_()
        value = _checked(function, point.clone())  # the function may work in place
        if not value.requires_grad:
            raise InputError("The NTK needs an activation that torch can differentiate.")
        (slope,) = torch.autograd.grad(value.sum(), point, create_graph=z.requires_grad)
    return [value if z.requires_grad else value.detach(), slope]


def _checked(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    value = function(z)
    if not isinstance(value, Tensor) or value.shape != z.shape:
        raise InputError("An activation must map a tensor to a tensor of the same shape, elementwise.")
    return value.to(z.dtype)
