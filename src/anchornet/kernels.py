"""The kernels as users call them: check the inputs, choose a path, and answer in the caller's type."""

from typing import Any

import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.theory.kernels.empirical import initial_parameters, tangent_gram
from anchornet.theory.kernels.plain import KINDS, check_size, dual_of, limit, prepare
from anchornet.theory.kernels.tiles import compute
from anchornet.theory.networks import Network
from anchornet.theory.networks.network import as_points


def nngp(net: Network, x1: Any, x2: Any = None, *, fused: bool = False) -> Any:
    """The covariance of an infinitely wide network's output under its prior.

    Args:
        net: a `Network`. Its width plays no part.
        x1: (rows, inputs), an array or a tensor.
        x2: other rows. None is `x1` again.
        fused: on a GPU, whether to use `torch.compile`.

    Returns:
        (rows of x1, rows of x2), of the same kind and precision as the inputs.

    Example:
        >>> an.nngp(an.Network(), data[["x", "z"]].to_numpy()).shape
        (80, 80)
    """
    return _kernels(net, x1, x2, ("nngp",), fused)[0]


def ntk(net: Network, x1: Any, x2: Any = None, *, fused: bool = False) -> Any:
    """The neural tangent kernel of an infinitely wide network, with which gradient descent regresses.

    Args:
        net, x1, x2, fused: as in `nngp`.

    Returns:
        (rows of x1, rows of x2), of the same kind and precision as the inputs.

    Example:
        >>> an.ntk(an.Network(), [[0.0, 1.0]], [[1.0, 0.0], [1.0, 1.0]]).shape
        (1, 2)
    """
    return _kernels(net, x1, x2, ("ntk",), fused)[0]


def both(net: Network, x1: Any, x2: Any = None, *, fused: bool = False) -> tuple[Any, Any]:
    """The NNGP and the NTK from one pass."""
    first, second = _kernels(net, x1, x2, KINDS, fused)
    return first, second


def empirical_ntk(net: Network, x1: Any, x2: Any = None, *, seed: int = 0) -> Any:
    """The tangent kernel of one finite network, at its random start.

    Args:
        net, x1, x2: as in `nngp`, but here the width counts.
        seed: of the network.

    Returns:
        (rows of x1, rows of x2). Its distance from `ntk` falls as 1 / sqrt(width).

    Example:
        >>> an.empirical_ntk(an.Network(width=64), [[0.0, 1.0]]).shape
        (1, 1)
    """
    a, b = _points(net, x1, x2)
    return _like(tangent_gram(net, initial_parameters(net, a.shape[1], seed), a, b), x1, x2)


def _kernels(net: Network, x1: Any, x2: Any, kinds: tuple[str, ...], fused: bool) -> list[Any]:
    a, b = _points(net, x1, x2)
    if torch.is_grad_enabled() and (a.requires_grad or (b is not None and b.requires_grad)):
        results = [limit(net, a, b, kind) for kind in kinds]
    else:
        with torch.no_grad():
            results = compute(prepare(net, a, b, dual_of(net, "ntk" in kinds)), a, b, kinds, fused)
    return [_like(result, x1, x2) for result in results]


def _points(net: Network, x1: Any, x2: Any) -> tuple[Tensor, Tensor | None]:
    if not isinstance(net, Network):
        raise InputError(f"The first argument must be an an.Network, not a {type(net).__name__}.")
    a, b = as_points(x1, "x1"), None if x2 is None else as_points(x2, "x2")
    if b is not None:
        devices = {x.device for x in (x1, x2) if isinstance(x, Tensor)} or {a.device}
        if len(devices) > 1:
            raise InputError(f"x1 is on {a.device} but x2 is on {b.device}. Move them to one device.")
        device, dtype = devices.pop(), torch.promote_types(a.dtype, b.dtype)
        a, b = a.to(device, dtype), b.to(device, dtype)
    check_size(a, b)
    return a, b


def _like(result: Tensor, *inputs: Any) -> Any:
    return result if any(isinstance(x, Tensor) for x in inputs) else result.detach().numpy()
