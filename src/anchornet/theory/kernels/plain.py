"""The definition of both kernels, in differentiable torch.

The first layer has K = Theta = w x.x' / inputs + b. Each later layer, with (u, v) ~ Normal(0, K), has

    K <- w E[phi(u) phi(v)] + b,        Theta <- K + w E[phi'(u) phi'(v)] Theta.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.errors import InputError, unknown
from anchornet.theory.kernels.closed import Dual, Erf, Gelu, Relu
from anchornet.theory.kernels.mixtures import LOGISTIC, Mixture
from anchornet.theory.kernels.series import Finite, Hermite
from anchornet.theory.networks import Network, Polynomial
from anchornet.theory.networks.activations import LEAKY_SLOPE

KINDS = ("nngp", "ntk")
MAX_ENTRIES = 2**31
STRIP = 2**16  # entries worked on at once, so that temporaries stay in the cache

Variance = float | Tensor
Kernels = tuple[Tensor, Tensor]


class Recursion(NamedTuple):
    """All that the recursion needs to know about single rows."""

    dual: Dual
    variances: list[tuple[Variance, Variance]]  # of the weights and the biases; the output layer comes last
    points: Tensor  # float64, scaled so that their products are the first layer's kernel less its bias
    tables: list[Tensor]  # one for each hidden layer
    nngp: Tensor
    ntk: Tensor


def dual_of(net: Network, tangent: bool) -> Dual:
    activation = net.activation
    if isinstance(activation, Polynomial):
        return Finite(tangent, activation.coefficients)
    if activation in ("relu", "leaky_relu"):
        return Relu(tangent, LEAKY_SLOPE if activation == "leaky_relu" else 0.0)
    if activation in ("erf", "gelu"):
        return (Erf if activation == "erf" else Gelu)(tangent)
    return Hermite(tangent, net.phi, Mixture(tangent, str(activation)) if activation in LOGISTIC else None)


def is_tangent(kind: str) -> bool:
    if kind not in KINDS:
        raise unknown("kernel", kind, KINDS)
    return kind == "ntk"


def check_size(x1: Tensor, x2: Tensor | None) -> None:
    other = x1 if x2 is None else x2
    if x1.shape[1] != other.shape[1]:
        raise InputError(f"x1 has {x1.shape[1]} inputs a row, but x2 has {other.shape[1]}.")
    if (entries := len(x1) * len(other)) > MAX_ENTRIES:
        raise InputError(
            f"A kernel of {len(x1):,} x {len(other):,} entries would take {entries * x1.element_size() / 1e9:,.0f} GB; "
            f"the limit is {MAX_ENTRIES:,} entries. Compute it in blocks of rows, or use an.fit with "
            'method="nngp" or "ntk", which takes inducing points on large tables.'
        )


def prepare(
    net: Network,
    x1: Tensor,
    x2: Tensor | None,
    dual: Dual,
    weight_var: Variance | None = None,
    bias_var: Variance | None = None,
) -> Recursion:
    """Run the recursion along the diagonal, for the rows of x1 followed by those of x2."""
    if net.parametrization == "mean_field":
        raise InputError(
            "A mean_field network has no NNGP or NTK to compute: as it widens, its output at initialisation shrinks to "
            "its bias, and its features move in training, so no fixed kernel describes it. Use "
            'parametrization="ntk", or an.empirical_ntk for the kernel of one finite network.'
        )
    hidden = (net.weight_var if weight_var is None else weight_var, net.bias_var if bias_var is None else bias_var)
    variances = [*[hidden] * net.depth, (net.output_weight_var, net.output_bias_var)]
    points = x1.double() if x2 is None else torch.cat([x1.double(), x2.double()])
    points = points * (variances[0][0] / max(points.shape[1], 1)) ** 0.5
    nngp = ntk = points.square().sum(1) + variances[0][1]
    tables = []
    for weight, bias in variances[1:]:
        table, value, slope = dual.rows(nngp)
        tables.append(table)
        nngp, ntk = advance(value, slope, ntk, weight, bias)
    if not (finite := ntk.detach().to(x1.dtype).isfinite()).all():
        row = int((~finite).nonzero()[0])
        where = f"row {row + 1} of x1" if row < len(x1) else f"row {row - len(x1) + 1} of x2"
        raise InputError(
            f"The kernel is not finite in {str(x1.dtype).removeprefix('torch.')} at {where}. Scale the inputs down, "
            "lower weight_var or depth, or check that the activation is finite everywhere."
        )
    return Recursion(dual, variances, points, tables, nngp, ntk)


def advance(value: Tensor, slope: Tensor | None, ntk: Tensor, weight: Variance, bias: Variance) -> Kernels:
    """Both kernels one layer on, from that layer's two expectations."""
    nngp = weight * value + bias
    return nngp, nngp if slope is None else torch.addcmul(nngp, weight * slope, ntk)


def propagate(
    dual: Dual, variances: list[tuple[Variance, Variance]], products: Tensor, left: list[Tensor], right: list[Tensor]
) -> Kernels:
    """Both kernels, from products of scaled points and each layer's features, shaped to broadcast against them."""
    nngp = ntk = products + variances[0][1]
    for (weight, bias), a, b in zip(variances[1:], left, right, strict=True):
        nngp, ntk = advance(*dual.pair(nngp, a, b), ntk, weight, bias)
    return nngp, ntk


def block(state: Recursion, rows: slice, columns: slice, run: Callable[..., Kernels] = propagate) -> Kernels:
    left = [table[:, rows, None] for table in state.tables]
    right = [table[:, None, columns] for table in state.tables]
    return run(state.dual, state.variances, state.points[rows] @ state.points[columns].T, left, right)


def limit(
    net: Network,
    x1: Tensor,
    x2: Tensor | None,
    kind: str,
    *,
    weight_var: Variance | None = None,
    bias_var: Variance | None = None,
) -> Tensor:
    """The "nngp" or "ntk" kernel, differentiable once in the inputs and in the hidden layers' two variances."""
    check_size(x1, x2)
    state = prepare(net, x1, x2, dual_of(net, is_tangent(kind)), weight_var, bias_var)
    n, end = len(x1), len(state.points)
    height = max(16, STRIP // max(n if x2 is None else len(x2), 1))
    strips = []
    for start in range(0, max(n, 1), height):
        strip = block(state, slice(start, min(start + height, n)), slice(start if x2 is None else n, end))[1]
        if x2 is None:
            # Only the upper triangle, with half its diagonal: adding the transpose completes it.
            square, rest = strip.tensor_split([len(strip)], 1)
            square = square.triu(1) + torch.diag(square.diagonal() / 2)
            strip = torch.cat([strip.new_zeros(len(strip), start), square, rest], 1)
        strips.append(strip.to(x1.dtype))
    result = torch.cat(strips)
    return result + result.T if x2 is None else result


def diagonal(
    net: Network, x: Tensor, kind: str, *, weight_var: Variance | None = None, bias_var: Variance | None = None
) -> Tensor:
    """The kernel of each row with itself, of shape (rows,). Differentiable, like `limit`."""
    dual = dual_of(net, is_tangent(kind))
    return prepare(net, x, None, dual, weight_var, bias_var).ntk.to(x.dtype)
