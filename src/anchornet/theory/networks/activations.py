"""Activation functions, with the constants that the width bounds need."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from anchornet.errors import InputError, unknown

MAX_DEGREE = 12
LEAKY_SLOPE = 0.01


@dataclass(frozen=True)
class Activation:
    """A function phi. `growth` is (A, p) with |phi(z)| <= A (1 + |z|)^p; a constant is None where unknown."""

    name: str
    function: Callable[[Tensor], Tensor]
    lipschitz: float | None = None
    growth: tuple[float, int] | None = None


@dataclass(frozen=True, init=False)
class Polynomial:
    """The activation c0 + c1 z + c2 z^2 + ...

    Args:
        coefficients: c0, c1, ...

    Example:
        >>> net = an.Network(depth=1, activation=an.Polynomial([0, 0, 1]))
    """

    coefficients: tuple[float, ...]

    def __init__(self, coefficients: Iterable[float]) -> None:
        try:
            values = [float(value) for value in coefficients]
        except (TypeError, ValueError):
            raise InputError("A polynomial takes a list of numbers, from the constant term up.") from None
        while len(values) > 1 and values[-1] == 0:
            values.pop()
        if not 1 <= len(values) <= MAX_DEGREE + 1 or not all(map(math.isfinite, values)):
            raise InputError(f"A polynomial takes 1 to {MAX_DEGREE + 1} finite coefficients.")
        object.__setattr__(self, "coefficients", tuple(values))

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    def __call__(self, z: Tensor) -> Tensor:
        value = 0 * z + self.coefficients[-1]
        for coefficient in reversed(self.coefficients[:-1]):
            value = value * z + coefficient
        return value


def _leaky_relu(z: Tensor) -> Tensor:
    return functional.leaky_relu(z, LEAKY_SLOPE)


def _softplus(z: Tensor) -> Tensor:
    # The default threshold of 20 would leave a jump of 2e-9.
    return functional.softplus(z, threshold=40.0)


ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("gelu", functional.gelu, 1.13, (1.0, 1)),
        Activation("relu", torch.relu, 1.0, (1.0, 1)),
        Activation("leaky_relu", _leaky_relu, 1.0, (1.0, 1)),
        Activation("tanh", torch.tanh, 1.0, (1.0, 0)),
        Activation("erf", torch.erf, 1.13, (1.0, 0)),
        Activation("sigmoid", torch.sigmoid, 0.25, (1.0, 0)),
        Activation("softplus", _softplus, 1.0, (1.0, 1)),
        Activation("silu", functional.silu, 1.13, (1.0, 1)),
    )
}


def resolve(activation: str | Callable[[Tensor], Tensor]) -> Activation:
    if isinstance(activation, str):
        if activation not in ACTIVATIONS:
            raise unknown("activation", activation, ACTIVATIONS)
        return ACTIVATIONS[activation]
    if isinstance(activation, Polynomial):
        degree, coefficients = activation.degree, activation.coefficients
        size = max(abs(value) / math.comb(degree, power) for power, value in enumerate(coefficients))
        slope = None if degree > 1 else abs(sum(coefficients[1:]))
        return Activation("polynomial", activation, slope, (size, degree))
    if not callable(activation):
        raise InputError(f"An activation is a name, a Polynomial or a torch function, not {activation!r}.")
    return Activation(getattr(activation, "__name__", type(activation).__name__), activation)
