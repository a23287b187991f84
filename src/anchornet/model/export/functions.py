"""The special functions that ONNX lacks in float64, from those it has. Most are good to 1e-9, tails to 1e-5."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import logsigmoid

from anchornet.families.numerics import LOG_ROOT_TWO_PI, normal_cdf, on_host
from anchornet.model.export.tracing import InexpressibleError, Traced, read

SMALL = 1e-5  # below which two terms of a series beat a difference from 1
SHIFT = 6  # steps of the gamma function's recurrence, after which four terms of Stirling's series do
STEP, ENDS = 1 / 128, (-6.0, 9.0)  # of the table of erfc, which is within 1e-16 of its limits beyond them
SPACING = 0.15
# A double exponential rule for the integral from 0 on of a function that decays (Takahasi and Mori 1974).
_PLACES = torch.arange(-3.0, 6.6, SPACING, dtype=torch.float64)
_NODES = (_PLACES - (-_PLACES).exp()).exp()
_WEIGHTS = SPACING * _NODES * (1 + (-_PLACES).exp())


def log1p(x: Tensor) -> Tensor:
    return torch.where(x.abs() < SMALL, x - x * x / 2, (1 + x).log())


def expm1(x: Tensor) -> Tensor:
    return torch.where(x.abs() < SMALL, x + x * x / 2, x.exp() - 1)


def _in_single(kind: str, x: Traced, function: Callable[[Tensor], Tensor]) -> Tensor:
    graph = x.buffer.graph
    return Traced.of(graph, graph.node(kind, read(graph, x, torch.float32)), function(x.example), None, torch.float32)


def erf(x: Traced) -> Tensor:
    return _in_single("Erf", x, torch.erf) if x.buffer.graph.rough else 1 - erfc(x)


def gelu(x: Traced, approximate: str = "none") -> Tensor:
    if approximate != "none":
        raise InexpressibleError("an approximate gelu")
    return _in_single("Gelu", x, torch.nn.functional.gelu) if x.buffer.graph.rough else x * normal_cdf(x)


@cache
def _taylor_terms() -> list[Tensor]:
    """Of erfc about each point of the table, in steps."""
    x = np.arange(ENDS[0], ENDS[1] + STEP, STEP)
    slope = -2 / math.sqrt(math.pi) * np.exp(-x * x) * STEP
    return [*map(torch.tensor, (special.erfc(x), slope, -slope * x * STEP, slope * (2 * x * x - 1) / 3 * STEP**2))]


def erfc(x: Traced) -> Tensor:
    if x.buffer.graph.rough:
        return 1 - erf(x)
    place = (torch.where(x.isnan(), 0.0, x).clamp(*ENDS) - ENDS[0]) / STEP
    at, rest = place.round().long(), place - place.round()
    value, slope, bend, third = (own[at] for own in _taylor_terms())
    return value + rest * (slope + rest * (bend + rest * third))


def _shifted(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The steps of the recurrence, where they end, and the inverse square of that."""
    x = x.clamp_min(0)
    return x[..., None] + torch.arange(SHIFT), x + SHIFT, 1 / (x + SHIFT).square()


def lgamma(x: Tensor) -> Tensor:
    """Of positive numbers. At 0 and below it is infinite, as it is for every whole number there."""
    _, far, inverse = _shifted(x)
    pairs = (far - SHIFT) * (far - 1)  # the first and the last step, from which the other two pairs follow
    series = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / far
    steps = (x.clamp_min(0) * (far - 1) * (pairs + 4) * (pairs + 6)).log()
    return (far - 0.5) * far.log() - far + LOG_ROOT_TWO_PI + series - steps


def digamma(x: Tensor) -> Tensor:
    steps, far, inverse = _shifted(x)
    return far.log() - 0.5 / far - inverse * (1 / 12 - inverse * (1 / 120 - inverse / 252)) - (1 / steps).sum(-1)


def zeta(power: Any, x: Tensor) -> Tensor:
    if isinstance(power, Traced) or power != 2:
        raise InexpressibleError("the zeta function")
    steps, far, inverse = _shifted(x)
    series = 1 + 0.5 / far + inverse * (1 / 6 - inverse * (1 / 30 - inverse / 42))
    return series / far + (1 / steps.square()).sum(-1)


def _tails(
    log_density: Callable[[Tensor], Tensor], at: Tensor, slope: Tensor, curvature: Tensor
) -> tuple[Tensor, Tensor]:
    """The masses below and above a point. The density is log-concave, and is integrated away from its mode."""
    reach = torch.where(slope > 0, -1.0, 1.0) / (slope.abs() + curvature.sqrt())
    nodes = _NODES.view(-1, *[1] * reach.ndim)
    tail = torch.tensordot(_WEIGHTS, log_density(at + reach * nodes).exp(), 1) * reach.abs()
    return torch.where(slope > 0, tail, 1 - tail), torch.where(slope > 0, 1 - tail, tail)


def gamma_tails(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """In the logarithm of x."""
    x = x.clamp(1e-300, 1e300)
    return _tails(lambda u: a * u - u.exp() - a.lgamma(), x.log(), a - x, x)


def beta_tails(a: Tensor, b: Tensor, odds: Tensor) -> tuple[Tensor, Tensor]:
    """In the log odds of x."""
    odds, constant = odds.clamp(-690, 690), (a + b).lgamma() - a.lgamma() - b.lgamma()
    slope, curvature = a * (-odds).sigmoid() - b * odds.sigmoid(), (a + b) * odds.sigmoid() * (-odds).sigmoid()
    return _tails(lambda u: (a + b) * logsigmoid(u) - b * u + constant, odds, slope, curvature)


def _student(df: Tensor, t: Tensor) -> Tensor:
    beyond = beta_tails(df / 2, torch.full((), 0.5, dtype=df.dtype), df.log() - t.square().log())[0] / 2
    return torch.where(t < 0, beyond, 1 - beyond)


def _on_host(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    if function not in _OF_SCIPY:
        raise InexpressibleError(f"the function {function.__name__}")
    return _OF_SCIPY[function](*arguments)


_OF_SCIPY: dict[Callable[..., Any], Callable[..., Tensor]] = {
    special.gammainc: lambda a, x: gamma_tails(a, x)[0],
    special.gammaincc: lambda a, x: gamma_tails(a, x)[1],
    special.betainc: lambda a, b, x: beta_tails(a, b, x.log() - (-x).log1p())[0],
    special.stdtr: _student,
}
STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {on_host: _on_host}
REWRITES: dict[str, Callable[..., Any]] = {
    **{own.__name__: own for own in (log1p, expm1, erf, erfc, gelu, lgamma, digamma)},
    "special_zeta": zeta,
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "rsqrt": lambda x: 1 / x.sqrt(),
    "asinh": lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    "logaddexp": lambda a, b: a.maximum(b) + (-(a - b).abs()).exp().log1p(),
}
