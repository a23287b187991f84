"""Which results apply in the sup norm, on a box or a ball. A ball may use whatever holds on the box around it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch

from anchornet.errors import InputError, check_whole
from anchornet.theory.kernels import diagonal
from anchornet.theory.networks import Activation, Network
from anchornet.theory.width import published, rate, sobolev
from anchornet.theory.width.christoffel import Weighted, christoffel_maximum
from anchornet.theory.width.curves import Bound, Curve, Unavailable, Value
from anchornet.theory.width.eigenvalue import least_eigenvalue
from anchornet.theory.width.gaussian import SMOOTH
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.layers import Hidden, check_scale, first_factor, hidden_layers
from anchornet.theory.width.moments import Moments, polynomial_rule
from anchornet.theory.width.points import MAX_POINTS
from anchornet.theory.width.published import Constants
from anchornet.theory.width.regions import Ball, Box
from anchornet.theory.width.setting import Setting

MAX_INPUTS = 10_000
MAX_SIMULATED_DEPTH = 100
MAX_CHECKED_POINTS = 1_000
MEASURES = ("uniform", "arcsine")
MIXES = np.linspace(0, 1, 21)  # t, of which the fourth-order bound takes the best


class OnSet(Setting):
    sup = True

    def __init__(
        self, net: Network, phi: Activation, seed: int, region: Box | Ball, decay: tuple[float, float] | None
    ) -> None:
        super().__init__(net, phi, seed)
        if region.inputs > MAX_INPUTS:
            raise InputError(f"A box or a ball may have up to {MAX_INPUTS:,} inputs, not {region.inputs:,}.")
        self.region, self.box, self.decay, d = region, region.hull, decay, region.inputs
        self.inputs = d
        norms = np.linspace(*region.squared_norms(), 17)
        self.kappas = self.kappa(norms, d)
        with torch.no_grad():
            variances = diagonal(net, torch.tensor(norms / d).sqrt()[:, None], "nngp")
        self.largest_variance = max(float(variances.max()) - net.output_bias_var, 0.0)
        self.neuron = Harmonics(net, self.polynomial, d) if self.polynomial and net.depth == 1 else None
        if self.neuron:
            self.largest_variance = self.neuron.largest_variance(self.kappas[0], self.kappas[-1])
        check_scale(self.largest_variance)
        self.size = math.sqrt(self.largest_variance + net.output_bias_var)

    @cached_property
    def layers(self) -> list[Hidden]:
        if self.net.depth > MAX_SIMULATED_DEPTH:
            raise Unavailable(f"The sup norm is simulated up to depth {MAX_SIMULATED_DEPTH}.")
        return list(hidden_layers(self.net, self.region.probes(self.rng(2))))

    @cached_property
    def gains(self) -> list[float]:
        self.need_one_layer("A sup-norm bound")
        return [0.0]

    @cached_property
    def proved(self) -> Sequence[Sequence[Bound]]:
        if self.neuron:
            curves = [Curve("any-set bound", self.largest_variance * self.neuron.any_set)]
            curves += [Curve(f"box bound ({name})", weighted.best()) for name, weighted in self._weighted.items()]
            return [[*curves, *self._fourth_order(self.neuron)]]
        if self.name and self.box.inputs == 1:
            return [[sobolev.on_interval(self.net, self.name, self.box)]]
        if self.name in SMOOTH and self.box.inputs == 2:
            return [[sobolev.on_rectangle(self.net, self.name, self.box)]]
        raise Unavailable(
            "Without sampling, the sup norm is bounded for polynomials, for named activations of one input, and for "
            "smooth ones of two."
        )

    def _fourth_order(self, neuron: Harmonics) -> list[rate.FourthOrder]:
        found = []
        with suppress(Unavailable):
            for weighted in self._weighted.values():
                moments = Moments.of(polynomial_rule(weighted.rows, self.inputs + 1, neuron.phi.degree))
                found.append(rate.at_full_rank(moments, [1 / weighted.weights(t) for t in MIXES]))
        return found

    @cached_property
    def sampled(self) -> Sequence[Sequence[Bound]]:
        with suppress(Unavailable):
            return self.proved
        if self.phi.lipschitz is None:
            raise Unavailable("The sup norm needs a Lipschitz activation, whose constant is in lipschitz=.")
        return [[sobolev.sampled(self.net, self.name, self.box, self.rng(0))]]

    def published(self, widths: Sequence[int]) -> Value:
        constants, reason = self._paper
        if reason:
            raise Unavailable(reason)
        if self.neuron:
            return Value(constants["C_star"] / math.sqrt(widths[0]))
        return Value(self._interpolated(widths[0])["W2"])

    def constants(self) -> Constants:
        constants, reason = dict(self._paper[0]), self._paper[1]
        if not self.neuron:
            with suppress(Unavailable):
                constants.update({} if reason else self._interpolated(self.net.widths[0]))
            return constants
        d, r = self.box.inputs, self.neuron.phi.degree
        constants.update(R=math.comb(r + d, d), rank=self.neuron.rank, K_diag_max=self.largest_variance)
        constants.update(E_u4=float(self.neuron.fourth_moment), C_b=self.proved[0][0].at(1).value)
        constants.update({f"Lambda_{name}": christoffel_maximum(name, d, r) for name in MEASURES})
        if "nu" in constants:
            constants["k_1"] = published.first_order(self.box, r, constants["lambda_min_H"])
        if self._weighted:
            uniform, arcsine = self._weighted.values()
            slopes = {"C_c": uniform.slope(1), "C_c_half": uniform.slope(0.5), "C_c_arcsine": arcsine.slope(1)}
            slopes["C_c_mix"] = arcsine.best()
            constants.update({name: math.sqrt(slope) for name, slope in slopes.items()})
            if uniform.roots[-1] > 1e-12 * uniform.roots[0]:
                constants["mu_min"] = float(uniform.roots[-1] ** 2)
        return constants

    def effective_rank(self, order: int) -> float | None:
        check_whole("order", order, 1, MAX_POINTS)
        if int(order) ** self.box.inputs > MAX_POINTS:
            raise InputError(f"A grid of {order}^{self.box.inputs} points exceeds the limit of {MAX_POINTS:,}.")
        layer, points = self._on_grid(order)
        with suppress(Unavailable):
            return least_eigenvalue(layer, points)[1] / len(points) if layer.kernel.any() else None
        return None

    def _on_grid(self, order: int) -> tuple[Hidden, np.ndarray]:
        points = self.box.midpoints(order)
        return Hidden(self.net, first_factor(self.net, points), self.net.output_weight_var), points

    def _interpolated(self, width: int) -> Constants:
        net, constants = self.net, self._paper[0]
        slope = math.sqrt(net.output_weight_var * net.weight_var) * (self.phi.lipschitz or 0.0)
        return published.interpolated(
            self.box, net.output_weight_var, slope, constants["alpha"], float(width), constants
        )

    def _check_decay(self, alpha: float, nu: float) -> None:
        """Refuse an assumption that small grids contradict. Passing does not prove it."""
        if self.name in SMOOTH:
            raise Unavailable(
                f"No alpha holds for {self.name}: a smooth kernel's eigenvalues fall faster than any power."
            )
        for order in (1, 2, 3, 4, 6, 8, 16, 32, 64, 128):
            if (n := order**self.box.inputs) > MAX_CHECKED_POINTS:
                return
            layer, points = self._on_grid(order)
            # Without a bias, points that mirror each other lower the rank, and the last eigenvalue says nothing.
            least = layer.spectrum.values[-1] if self.net.bias_var else math.inf
            with suppress(Unavailable):
                least = least_eigenvalue(layer, points)[1] if layer.kernel.any() else math.inf
            if self.custom and least <= layer.spectrum.noise:
                raise Unavailable(
                    f"On the grid of order {order} lambda+ is below rounding, as it is for a smooth activation, for "
                    "which no alpha holds."
                )
            if least + layer.spectrum.noise < nu * n ** (1 - alpha):
                raise Unavailable(f"The assumed lambda+ >= nu n^(1 - alpha) fails on the grid of order {order}.")

    @cached_property
    def _weighted(self) -> dict[str, Weighted]:
        with suppress(Unavailable):
            if self.neuron and self.largest_variance:
                return {name: Weighted(self.neuron, self.box, self.largest_variance, name) for name in MEASURES}
        return {}

    @cached_property
    def _paper(self) -> tuple[Constants, str]:
        constants: Constants = {}
        try:
            self.need_one_layer("The published bound")
            kappa_max = self.net.weight_var * self.box.squared_norms()[1] / self.box.inputs + self.net.bias_var
            constants.update(published.growth_constants(self.need_growth(), kappa_max))
            if self.neuron:
                constants["C_star"] = published.on_box(self.neuron, self.box, constants)
            elif self.decay and self.phi.lipschitz is not None:
                constants.update(alpha=self.decay[0], nu=self.decay[1])
                self._check_decay(*self.decay)
            else:
                raise Unavailable(
                    "In the sup norm it needs a polynomial, or a Lipschitz activation with alpha= and nu=."
                )
        except Unavailable as reason:
            return constants, str(reason)
        return constants, ""
