"""What points and sets have in common: a network, its activation's constants, and the way each figure is formed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from anchornet.errors import InputError
from anchornet.theory.networks import Activation, Network, Polynomial
from anchornet.theory.width import coupling, deep, lower, promises
from anchornet.theory.width.curves import Bound, Unavailable, Value, chain
from anchornet.theory.width.layers import Hidden
from anchornet.theory.width.published import Constants

MAX_KAPPA = 1e8


class Setting(ABC):
    """Each figure is a method of the layers' widths, which raises Unavailable if no result gives it.

    The figures and the size are those of one output. Of several, the certificate takes the root of their count.
    """

    sup: bool
    derivatives = 0
    unit = 1.0  # turns a curve into output units
    inputs: int
    size: float
    kappas: np.ndarray  # pre-activation variances, at which the lower bound looks

    def __init__(self, net: Network, phi: Activation, seed: int, outputs: int) -> None:
        self.net, self.phi, self.seed, self.outputs = net, phi, seed, outputs
        self.name = net.activation if isinstance(net.activation, str) else None
        self.polynomial = net.activation if isinstance(net.activation, Polynomial) else None
        self.custom = not self.name and not self.polynomial

    @property
    @abstractmethod
    def layers(self) -> list[Hidden]:
        """The hidden layers at the points where the coupling is simulated."""

    @property
    @abstractmethod
    def proved(self) -> Sequence[Sequence[Bound]]:
        """The bounds on each layer that need no sampling."""

    @property
    @abstractmethod
    def sampled(self) -> Sequence[Sequence[Bound]]:
        """Those, and the ones that do."""

    @abstractmethod
    def published(self, widths: Sequence[int]) -> Value: ...

    @abstractmethod
    def constants(self) -> Constants: ...

    def bound(self, widths: Sequence[int]) -> Value:
        self.need_growth()
        if self.custom and self.phi.lipschitz is None:
            raise Unavailable(
                "A custom activation could spike between any two nodes until lipschitz= bounds its slope."
            )
        return self._chain(self.proved, widths)

    def estimate(self, widths: Sequence[int]) -> Value:
        return self._chain(self.sampled, widths)

    def confident(self, widths: Sequence[int], delta: float, seed: int) -> Value:
        return self.bound(widths)

    def coupling(self, widths: Sequence[int], budget: float = 1e10) -> Value:
        if self.derivatives:
            raise Unavailable("The simulation follows the values, and not their derivatives.")
        return coupling.simulate(self.layers, widths, self.sup, budget, self.rng(1))

    def lower(self, widths: Sequence[int], invert: bool = True) -> Value:
        self.need_one_layer("The lower bound")
        self.need_growth()
        # Inversion has no slack for the quadrature's error at the kinks that a custom activation may have.
        found = lower.distances(self.net, self.kappas, float(widths[0]), invert and not self.custom)
        return Value(float(found.max()) if self.sup else math.sqrt(np.square(found).mean()))

    @cached_property
    def gains(self) -> list[float]:
        if self.net.depth > 1 and self.phi.lipschitz is None:
            raise Unavailable(
                "A bound over several layers needs a Lipschitz activation, whose constant is in lipschitz=."
            )
        variances = [*[self.net.weight_var] * (self.net.depth - 1), self.net.output_weight_var]
        return [math.sqrt(variance) * (self.phi.lipschitz or 0.0) for variance in variances]

    def _chain(self, curves: Sequence[Sequence[Bound]], widths: Sequence[int]) -> Value:
        if self.polynomial and self.polynomial.degree > 1 and self.net.depth > 1:
            value, error, result = deep.chain(self.polynomial, self.layers, curves, widths)
        else:
            value, error, result = chain(curves, self.gains, widths)
        return Value(value * self.unit, error * self.unit, result)

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    def kappa(self, squared_norms: np.ndarray, inputs: int) -> np.ndarray:
        kappas = self.net.weight_var * squared_norms / inputs + self.net.bias_var
        if not kappas.max() <= MAX_KAPPA:
            raise InputError(
                f"The first layer's pre-activation has variance {kappas.max():.3g}; the limit is {MAX_KAPPA:g}. "
                "Scale the inputs down."
            )
        if self.custom:
            promises.try_out(self.phi, math.sqrt(kappas.max()))
        return kappas

    def need_growth(self) -> tuple[float, int]:
        if self.phi.growth is None:
            raise Unavailable("Nothing is proved for a custom activation until growth=(A, p) bounds it by A(1+|z|)^p.")
        return self.phi.growth

    def need_plain(self, what: str) -> None:
        self.need_one_layer(what)
        if self.outputs > 1 or self.derivatives:
            raise Unavailable(f"{what} covers the values of one output.")

    def need_one_layer(self, what: str) -> None:
        if self.net.depth > 1:
            raise Unavailable(f"{what} covers one hidden layer, and this network has {self.net.depth}.")
