"""Which results apply on a finite set of points."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from anchornet.errors import InputError
from anchornet.theory.networks import Activation, Network
from anchornet.theory.width import promises, published, rate, spectral
from anchornet.theory.width.confidence import WORK, Sums, Tilted
from anchornet.theory.width.curves import Bound, Curve, Unavailable, Value
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.layers import Hidden, hidden_layers
from anchornet.theory.width.published import Constants
from anchornet.theory.width.setting import Setting
from anchornet.theory.width.stepped import Stepped
from anchornet.threads import single_thread

MAX_POINTS = 4_000
MAX_ENTRIES = 2 * MAX_POINTS**2  # in the kernels of all layers


def check_size(points: int, depth: int) -> None:
    if points > (most := min(MAX_POINTS, math.isqrt(MAX_ENTRIES // depth))):
        raise InputError(f"At depth {depth}, width bounds take up to {most:,} points, not {points:,}. Use a subset.")


class OnPoints(Setting):
    sup = False

    def __init__(self, net: Network, phi: Activation, seed: int, outputs: int, points: np.ndarray) -> None:
        super().__init__(net, phi, seed, outputs)
        self._sums: dict[int, list[Sums | None]] = {}  # by seed
        self._trusted: dict[tuple[float, int], list[list[Bound]]] = {}  # by delta and seed
        self.points, self.inputs, self.unit = points, points.shape[1], 1 / math.sqrt(len(points))
        self.kappas = self.kappa(np.einsum("ij,ij->i", points, points), points.shape[1])
        self.size = math.sqrt(self.layers[-1].kernel.diagonal().mean() + net.output_bias_var)

    @cached_property
    def layers(self) -> list[Hidden]:
        if self.custom and self.phi.lipschitz is not None:
            layers = list(hidden_layers(self.net, self.points, partial(Stepped, lipschitz=self.phi.lipschitz)))
            promises.try_out(self.phi, max(layer.deviations.max() for layer in layers))
            return layers
        return list(hidden_layers(self.net, self.points))

    @cached_property
    def proved(self) -> Sequence[Sequence[Bound]]:
        found = [
            [spectral.two_point(layer), *([sharp] if sharp else [])]
            for layer, sharp in zip(self.layers, self._sharp, strict=True)
        ]
        if self.polynomial:
            spectrum = self.layers[0].spectrum
            spread = Harmonics(self.net, self.polynomial, self.points.shape[1]).any_set
            found[0].append(Curve("any-set bound", (spectrum.values[0] + spectrum.noise) * spread))
        with suppress(Unavailable):
            if not self.custom:
                found[0].append(Curve("published bound", (self.published([1]).value / self.unit) ** 2))
        found = [[self._passed_on(at, curve) for curve in curves] for at, curves in enumerate(found)]
        return [[*found[0], self._fourth_order]] if self._fourth_order else found

    @cached_property
    def sampled(self) -> Sequence[Sequence[Bound]]:
        rng = self.rng(0)
        return [
            curves if sharp and len(sharp.slopes) > layer.spectrum.resolved else [*curves, spectral.sampled(layer, rng)]
            for layer, curves, sharp in zip(self.layers, self.proved, self._sharp, strict=True)
        ]

    def confident(self, widths: Sequence[int], delta: float, seed: int) -> Value:
        """One sample serves every delta, and one event every width."""
        if not self.name:
            return self.bound(widths)
        if (delta, seed) not in self._trusted:
            tilted = [Tilted(layer) for layer in self.layers]
            if seed not in self._sums:
                random, work = np.random.default_rng([seed, 3]), WORK / self.net.depth
                with single_thread():
                    self._sums[seed] = [
                        own.sampled(m, work, random) for own, m in zip(tilted, self.net.widths, strict=True)
                    ]
            found = self._trusted[delta, seed] = [list(curves) for curves in self.proved]
            for at, (own, sums) in enumerate(zip(tilted, self._sums[seed], strict=True)):
                found[at] += [self._passed_on(at, own.curve(sums, delta / self.net.depth))] if sums else []
        return self._chain(self._trusted[delta, seed], widths)

    def _passed_on(self, at: int, curve: Curve) -> Curve:
        """The next layer is computed from this layer's rounded kernel, less its smallest eigenvalues."""
        return replace(curve, floor=curve.floor + 6 * self.layers[at].spectrum.floor * (at < self.net.depth - 1))

    def published(self, widths: Sequence[int]) -> Value:
        constants, reason = self._paper
        if reason:
            raise Unavailable(reason)
        return Value(constants["C"] * self.unit / math.sqrt(widths[0]))

    def constants(self) -> Constants:
        constants = {"K": self.layers[-1].kernel, **self._paper[0]}
        if self.net.depth == 1 and (sharp := self._sharp[0]) and sharp.offsets[-1] == 0:
            constants["C_a"] = math.sqrt(sharp.slopes[-1])
        return constants

    @cached_property
    def _fourth_order(self) -> rate.FourthOrder | None:
        with suppress(Unavailable):
            self.need_plain("The fourth-order bound")
            return rate.on_points(self.layers[0])
        return None

    @cached_property
    def _sharp(self) -> list[Curve | None]:
        """Each layer's spectral bound, where its moments need no sampling."""
        found: list[Curve | None] = [None] * self.net.depth
        for index, layer in enumerate(self.layers):
            with suppress(Unavailable):
                found[index] = spectral.unsampled(layer)
        return found

    @cached_property
    def _paper(self) -> tuple[Constants, str]:
        constants: Constants = {}
        try:
            self.need_plain("The published bound")
            constants.update(published.growth_constants(self.need_growth(), float(self.kappas.max())))
            published.on_points(self.layers[0], self.points, constants)
        except Unavailable as reason:
            return constants, str(reason)
        return constants, ""
