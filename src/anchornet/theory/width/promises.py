"""The constants that a user vouches for, tried on many points. That can refute a promise, but not prove it."""

from dataclasses import replace
from typing import Any

import numpy as np

from anchornet.errors import InputError, check_number, check_whole
from anchornet.theory.networks import Activation, Network
from anchornet.theory.networks.activations import MAX_DEGREE
from anchornet.theory.width.gaussian import activate

POINTS = 2**18
REACH = 12.0  # standard deviations of the pre-activation, a little more than any rule evaluates with weight
SLACK = 1e-6  # of a promised constant, which the user may have rounded
ROUNDING = 1e-14  # of a value, which the difference of two close ones magnifies


def promised(net: Network, growth: Any, lipschitz: float | None) -> Activation:
    if growth is None and lipschitz is None:
        return net.phi
    if net.phi.growth is not None:
        raise InputError(f"growth and lipschitz are for custom activations; those of {net.phi.name} are known.")
    if lipschitz is not None:
        check_number("lipschitz", lipschitz, high=1e50, closed=True)
    if growth is not None:
        if not isinstance(growth, tuple | list) or len(growth) != 2:
            raise InputError(f"growth must be a pair (A, p), with |phi(z)| <= A (1 + |z|)^p, not {growth!r}.")
        check_number("growth's A", growth[0], high=1e50)
        check_whole("growth's p", growth[1], 0, MAX_DEGREE)
        growth = (float(growth[0]), int(growth[1]))
    return replace(net.phi, growth=growth, lipschitz=lipschitz)


def try_out(phi: Activation, deviation: float) -> None:
    """On points that are closest near zero, where activations bend, and reach far into the pre-activation's tails."""
    if phi.growth is None and phi.lipschitz is None:
        return
    z = np.sinh(np.linspace(-1, 1, POINTS) * np.arcsinh(REACH * max(deviation, 1.0)))
    values = activate(phi, z)
    if not np.allclose(activate(phi, z[::7].copy()), values[::7], rtol=SLACK, atol=ROUNDING):
        raise InputError("The activation must act on each entry alone, and this one depends on the others.")
    if phi.growth is not None:
        size, power = phi.growth
        ratios = np.abs(values) / (1 + np.abs(z)) ** power
        if ratios.max() > size * (1 + SLACK):
            at = ratios.argmax()
            raise InputError(f"growth={phi.growth} is false: at {z[at]:.4g} the activation is {values[at]:.4g}.")
    if phi.lipschitz is not None:
        slopes = np.abs(np.diff(values) / np.diff(z))
        excess = slopes - ROUNDING * (1 + np.abs(values[1:])) / np.diff(z)
        if excess.max() > phi.lipschitz * (1 + SLACK):
            at = excess.argmax()
            raise InputError(f"lipschitz={phi.lipschitz:g} is false: near {z[at]:.4g} the slope is {slopes[at]:.4g}.")
