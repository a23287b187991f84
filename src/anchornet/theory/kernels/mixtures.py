"""tanh, sigmoid, softplus and silu as mixtures of closed forms, accurate at any input norm.

A logistic variable is s Z, with Z standard normal and s twice a Kolmogorov variable (Andrews and Mallows 1974). So
sigmoid(z) = E Phi(z / s), softplus(z) = E relu(z + s Z) and silu(z) = E s gelu(z / s).
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from anchornet.theory.kernels.closed import Dual, Erf, Gelu, Relu

LOGISTIC = ("tanh", "sigmoid", "softplus", "silu")
NODES = 14
CHUNK = 256


@cache
def _scales() -> tuple[np.ndarray, np.ndarray]:
    """The Gauss rule in log s for the law of s, by Lanczos on a fine grid."""
    t = np.linspace(math.log(0.2), math.log(7.0), 400)
    j = np.arange(1, 60)[:, None]
    mass = np.exp(2 * t) * ((-1.0) ** (j - 1) * j**2 * np.exp(-2 * j**2 * np.exp(2 * t))).sum(0)
    basis = np.sqrt(mass.clip(0))[:, None]
    for _ in range(NODES):
        basis = np.linalg.qr(np.column_stack([basis, t * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh((basis.T * t @ basis)[:NODES, :NODES])
    return 2 * np.exp(nodes), vectors[0] ** 2


class Mixture(Dual):
    """One of LOGISTIC. A pair costs NODES^2 closed forms, so this serves only where the Hermite series is too slow."""

    def __init__(self, tangent: bool, name: str) -> None:
        super().__init__(tangent)
        self.name = name

    def features(self, q: Tensor) -> Tensor:
        return q[None]

    def pair(self, k: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor | None]:
        flat = torch.stack(torch.broadcast_tensors(k, a[0], b[0])).flatten(1)
        parts = [
            checkpoint(self._mix, chunk, use_reentrant=False) if chunk.requires_grad else self._mix(chunk)
            for chunk in flat.split(CHUNK, 1)
        ]
        result = torch.cat(parts, 1)
        return result[0].view(k.shape), result[1].view(k.shape) if self.tangent else None

    def _mix(self, chunk: Tensor) -> Tensor:
        k, q1, q2 = chunk
        s, mass = (torch.tensor(array, device=k.device) for array in _scales())
        s1, s2 = s[:, None, None], s[:, None]
        if self.name == "softplus":
            relu = Relu(self.tangent)
            value, slope = relu.pair(k, relu.features(q1 + s1**2), relu.features(q2 + s2**2))
        else:
            base = (Gelu if self.name == "silu" else Erf)(self.tangent)
            rate = {"tanh": 2.0, "sigmoid": 0.5, "silu": 1.0}[self.name]
            inner = rate / (s1 * s2)
            value, slope = base.pair(k * inner, base.features(q1 * rate / s1**2), base.features(q2 * rate / s2**2))
            if self.name == "silu":
                value = value / inner
            elif slope is not None:
                slope = slope * inner
            if self.name == "sigmoid":
                value, slope = (1 + value) / 4, None if slope is None else slope / 4
        weights = torch.outer(mass, mass).flatten()
        return torch.stack([weights @ part.flatten(0, 1) for part in (value, slope) if part is not None])
