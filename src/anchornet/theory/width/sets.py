"""Which results apply in the sup norm, on a box or a ball. A ball may use whatever holds on the box around it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from numpy.polynomial import polynomial

from anchornet.errors import InputError, check_whole
from anchornet.theory.kernels import diagonal
from anchornet.theory.networks import Activation, Network
from anchornet.theory.width import deep, published, rate, sobolev
from anchornet.theory.width.christoffel import Weighted, chebyshev_grid, steepest_sum
from anchornet.theory.width.curves import Bound, Curve, Unavailable, Value
from anchornet.theory.width.eigenvalue import least_eigenvalue
from anchornet.theory.width.gaussian import SMOOTH
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.layers import Hidden, check_scale, first_factor, hidden_layers
from anchornet.theory.width.moments import Moments, polynomial_rule
from anchornet.theory.width.points import MAX_POINTS, OnPoints
from anchornet.theory.width.published import Constants
from anchornet.theory.width.regions import Ball, Box
from anchornet.theory.width.setting import Setting

MAX_INPUTS = 10_000
MAX_SIMULATED_DEPTH = 100
MAX_CHECKED_POINTS = 1_000
MAX_GRID, MAX_GRID_SIDE = 1_000, 100  # points, for a deep polynomial network
MEASURES = ("uniform", "arcsine")
MIXES = np.linspace(0, 1, 21)  # t, of which the fourth-order bound takes the best


class OnSet(Setting):
    sup = True

    def __init__(
        self,
        net: Network,
        phi: Activation,
        seed: int,
        outputs: int,
        region: Box | Ball,
        decay: tuple[float, float] | None,
        derivatives: int,
    ) -> None:
        super().__init__(net, phi, seed, outputs)
        self.derivatives = derivatives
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

    def bound(self, widths: Sequence[int]) -> Value:
        return self._from_grid("bound", widths) if self.polynomial and self.net.depth > 1 else super().bound(widths)

    def estimate(self, widths: Sequence[int]) -> Value:
        return (
            self._from_grid("estimate", widths) if self.polynomial and self.net.depth > 1 else super().estimate(widths)
        )

    def _from_grid(self, figure: str, widths: Sequence[int]) -> Value:
        """A deep polynomial network is a polynomial in x, so its values on a grid decide its largest."""
        on_grid, factor = self._grid
        value, error, result = getattr(on_grid, figure)(widths)
        return Value(factor * value, factor * error, f"{result}, from a grid")

    @cached_property
    def _grid(self) -> tuple[OnPoints, float]:
        assert self.polynomial
        degree = self.polynomial.degree**self.net.depth
        if self.net.depth > deep.MAX_DEPTH or degree >= MAX_GRID_SIDE or (degree + 1) ** self.inputs > MAX_GRID:
            raise Unavailable(
                f"A deep polynomial network's sup norm needs a grid of (degree^depth + 1)^inputs points. The limits "
                f"are {MAX_GRID:,} points, {MAX_GRID_SIDE} a side and {deep.MAX_DEPTH} layers."
            )
        try:
            on_grid = OnPoints(self.net, self.phi, self.seed, self.outputs, chebyshev_grid(self.box, degree))
        except InputError as error:  # at the corners of the box around a ball
            raise Unavailable(str(error)) from None
        return on_grid, math.sqrt(steepest_sum("arcsine", self.box, degree, self.derivatives))

    @cached_property
    def gains(self) -> list[float]:
        return [0.0]

    @cached_property
    def steepest_variance(self) -> float:
        """A bound on the variance of a polynomial neuron and of each of its derivatives, by Cauchy and Schwarz."""
        assert self.polynomial
        net, found, deviation = self.net, [self.largest_variance], np.sqrt(self.kappas.max())
        for order in range(1, self.derivatives + 1):
            of_weights = (net.weight_var / self.inputs * deep.normal_norm(4 * order) ** 2) ** order
            of_slope = deep.norms(polynomial.polyder(self.polynomial.coefficients, order), deviation, 4) ** 2
            found.append(net.output_weight_var * of_weights * float(of_slope))
        return max(found)

    @cached_property
    def proved(self) -> Sequence[Sequence[Bound]]:
        self.need_one_layer("Unless the activation is a polynomial, a sup-norm bound")
        if self.neuron:
            curves = [Curve("any-set bound", self.steepest_variance * self.neuron.any_set)]
            curves += [Curve(f"box bound ({name})", weighted.best()) for name, weighted in self._weighted.items()]
            return [[*curves, *(self._fourth_order(self.neuron) if self.outputs == 1 else ())]]
        self._need_smooth()
        if self.name and self.box.inputs == 1 and not self.derivatives:
            return [[sobolev.on_interval(self.net, self.name, self.box)]]
        if self.name in SMOOTH and self.box.inputs <= 2:
            return [[sobolev.by_quadrature(self.net, self.name, self.box, self.derivatives)]]
        raise Unavailable(
            "Without sampling, the sup norm is bounded for polynomials, for named activations of one input, and for "
            "smooth ones of two."
        )

    def _need_smooth(self) -> None:
        if self.derivatives and self.name not in SMOOTH:
            raise Unavailable(f"Derivatives are bounded for polynomials, and for {', '.join(SMOOTH)}.")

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
        self.need_one_layer("Unless the activation is a polynomial, a sup-norm bound")
        self._need_smooth()
        if self.phi.lipschitz is None:
            raise Unavailable("The sup norm needs a Lipschitz activation, whose constant is in lipschitz=.")
        return [[sobolev.sampled(self.net, self.name, self.box, self.derivatives, self.rng(0))]]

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
        constants.update(R=math.comb(r + d, d), rank=self.neuron.rank, K_diag_max=self.steepest_variance)
        constants.update(E_u4=float(self.neuron.fourth_moment), C_b=self.proved[0][0].at(1).value)
        with suppress(Unavailable):
            constants.update({f"Lambda_{name}": steepest_sum(name, self.box, r, self.derivatives) for name in MEASURES})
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
                return {
                    name: Weighted(self.neuron, self.box, self.steepest_variance, name, self.derivatives)
                    for name in MEASURES
                }
        return {}

    @cached_property
    def _paper(self) -> tuple[Constants, str]:
        constants: Constants = {}
        try:
            self.need_plain("The published bound")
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
