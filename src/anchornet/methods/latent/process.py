"""Gaussian processes whose kernel is a network's infinite-width limit."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from anchornet.data.batches import Source
from anchornet.errors import InputError, check_number, check_whole
from anchornet.methods.base import Method, Posterior, References
from anchornet.methods.latent.conjugate import Conjugate
from anchornet.methods.latent.features import Features, Span
from anchornet.methods.latent.kernel import EXPLAINED, Kernel
from anchornet.methods.latent.linalg import jitter_notes
from anchornet.methods.latent.model import Model, Terms, check_room, room, shaped, within
from anchornet.methods.latent.posterior import LatentPosterior
from anchornet.methods.latent.tuning import ROWS, Free, Search, Targets, response, working
from anchornet.methods.problem import Problem
from anchornet.networks import Network
from anchornet.runtime import Runtime, generator, single_thread

DEFAULT = Network(depth=2, activation="relu", weight_var=2.0, bias_var=1.0)
EXACT_ROWS, MAX_EXACT_ROWS = 8_192, 20_000  # with a normal likelihood and no groups
CONJUGATE_POINTS = 2_048
ITERATED_ROWS, ITERATED_POINTS, ITERATED_WEIGHTS = 800, 512, 1_600  # otherwise, where the solve is repeated
B_POINTS = 64
ANCHORS = 1_024
PILOT_ROWS = 10_000


class ProcessPosterior(LatentPosterior):
    def basis(self, tensors: dict[str, Tensor]) -> Kernel:
        network = self.problem.network or Network.from_json(self.info["network"], {})
        return Kernel(tensors, network, self.info["kernel"])

    @property
    def kernel(self) -> Kernel:
        return cast(Kernel, self.features.a)

    def columns(self, base: Tensor) -> Tensor:
        return base[:, 1 : 1 + len(self.tensors["centre"])] + self.tensors["centre"]

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        left = self.kernel.diagonal(x) - self.columns(base).square().sum(1)
        return left.clamp(min=0)[:, None] * self.tensors["signal"]

    @cached_property
    def anchors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Some training rows, their columns, and the inverse square root of their remaining covariance."""
        points = self.tensors["a.points"]
        points = points[:: -(-len(points) // ANCHORS)]
        columns, prior = self.kernel(points), self.kernel.matrix(points)
        values, vectors = torch.linalg.eigh(prior - columns @ columns.T)
        kept = values > 1e-3 * EXPLAINED * prior.trace()
        return points, columns, vectors[:, kept] * values[kept].rsqrt() @ vectors[:, kept].T

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        """After an exact solve the remainder is the whole posterior of f. It is drawn given its values at anchors."""
        if "a.nugget" not in self.tensors:
            return super().remainder_paths(x, base, count, seed)
        (points, columns, inverse), signal = self.anchors, self.tensors["signal"]
        root = (self.kernel.matrix(x, points) - self.columns(base) @ columns.T) @ inverse
        draws = torch.randn(count, len(points), generator=generator(seed, 1), dtype=torch.float64) @ root.T
        left = self.remainder(x, base) - root.square().sum(1, keepdim=True) * signal
        return draws[..., None] * signal.sqrt(), left.clamp(min=0)

    def references(self) -> References:
        found = super().references()
        return found._replace(population_sd=(found.population_sd.square() + self.tensors.get("level", 0.0)).sqrt())


@dataclass(frozen=True, kw_only=True)
class Process(Method):
    """Whatever is left as None is set by marginal likelihood, or by the size of the table.

    `variance` multiplies the kernel, which describes the standardised response or link. With a network of the user's
    it defaults to 1. `noise` is the normal family's scale, in the response's units. `scales` learns a factor for each
    input. `inducing` is the number of inducing points; as many as there are rows give the exact solve.
    """

    streams = True
    threaded = True

    variance: float | None = None
    noise: float | None = None
    scales: bool = True
    inducing: int | None = None

    def __post_init__(self) -> None:
        for name in ("variance", "noise"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1e-100, 1e100)
        if self.inducing is not None:
            check_whole("inducing", self.inducing, 1, 10**12)
        if not isinstance(self.scales, bool):
            raise InputError(f"scales must be True or False, not {self.scales!r}.")

    @property
    def posterior(self) -> type[Posterior]:
        return ProcessPosterior

    def descent(self) -> tuple[float | None, float | None]:
        """The training time and the ridge."""
        return None, None

    def may_overfit_noise(self, problem: Problem) -> bool:
        return self.noise is None

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Posterior:
        normal, outputs = problem.family.name == "normal", shaped(problem, leading=True)
        plain = not problem.groups and problem.q == problem.p and source.sample.censored is None
        conjugate = normal and plain and outputs == [0] and "additive" in problem.components
        if self.noise is not None and not normal:
            raise InputError(f"noise= is the scale of the normal family, and this fit's is {problem.family.name!r}.")
        if self.descent()[0] is not None and not conjugate:
            raise InputError(
                "A finite training time is for squared error only: the normal family, without groups, varying slopes "
                "or censoring. Use ridge= instead, which has much the same effect."
            )
        count = self.points(problem, source, conjugate, len(outputs))
        kernel, noise, free = self.tuned(problem, source, runtime, conjugate)
        if not (self.can_be_exact(problem, conjugate) and count == source.rows):
            kernel = kernel.induced(source.subset(2 * count).x, count)
        if conjugate:
            solver = Conjugate(problem, source, runtime, free)
            whole = "points" not in kernel.tensors
            solution = solver.exact(kernel, noise) if whole else solver.induced(kernel, noise, *self.descent())
            kernel, tensors = solution.kernel, solver.tensors(solution)
            info: dict[str, Any] = {"notes": jitter_notes(solution.jitter), "warnings": []}
        else:
            with single_thread() if source.rows <= ITERATED_ROWS else nullcontext():
                tensors, info = self.iterated(problem, source, runtime, kernel, free)
        info |= {"network": kernel.network.to_json(), "kernel": self.name}
        info["notes"] = [*self.described(problem, source, tensors, count), *info["notes"]]
        posterior = ProcessPosterior(problem, tensors, info)
        if conjugate:
            vars(posterior)["features"] = Features(kernel, None, tensors)  # keeps the Cholesky factor
        return posterior.robust(source)

    def can_be_exact(self, problem: Problem, conjugate: bool) -> bool:
        """Gradient flow and the sandwich both work on weights, which the exact solve does without."""
        return conjugate and self.descent() == (None, None) and not problem.sampled

    def points(self, problem: Problem, source: Source, conjugate: bool, outputs: int) -> int:
        """How many points to solve with."""
        rows, whole = source.rows, self.can_be_exact(problem, conjugate)
        if self.inducing is not None:
            count = min(self.inducing, rows)
        elif conjugate:
            count = rows if whole and rows <= EXACT_ROWS else min(rows, CONJUGATE_POINTS)
        else:
            share = min(ITERATED_WEIGHTS, room(problem) // 2) // max(outputs, 1)
            count = min(rows if rows <= ITERATED_ROWS else ITERATED_POINTS, max(share, 16))
            if problem.family.kind in ("continuous", "mixed") and self.noise is None and rows == len(source.sample):
                # A fit that could pass through every row would take repeats as proof that there is no noise.
                distinct = len(torch.column_stack([source.sample.x, cast(Tensor, source.sample.y)]).unique(dim=0))
                if source.weight > 1.05 * distinct:
                    count = min(count, max(distinct // (3 * max(outputs, 1)), 4))
        if whole and count == rows > MAX_EXACT_ROWS:
            raise InputError(
                f"An exact solve on {rows:,} rows would take {16e-9 * rows**2:,.0f} GB; the limit is "
                f"{MAX_EXACT_ROWS:,} rows. Leave inducing= out, or set it to a few thousand."
            )
        if not (whole and count == rows):
            check_room(problem, problem.q + count * outputs, "Lower inducing=")
        return count

    @single_thread()
    def tuned(self, problem: Problem, source: Source, runtime: Runtime, conjugate: bool) -> tuple[Kernel, float, Free]:
        """The kernel, the noise's variance on the scale of z, and which of them were estimated."""
        ridge, own = self.descent()[1], problem.network is None
        variance = 1 / ridge if ridge is not None and not conjugate else self.variance
        # More scales than this would fit the noise.
        scales = self.scales and 0 < problem.inputs <= min(source.rows // 8, ROWS // 4)
        noisy = self.noise is None and bool(problem.spreads.any())
        free = Free(variance is None and own, noisy, own, scales)
        ones = torch.ones(problem.inputs, dtype=torch.float64)
        tensors = {"variance": ones.new_tensor(variance or 1.0), "scales": ones}
        kernel = Kernel(tensors, problem.network or DEFAULT, self.name)
        if not kernel.diagonal(source.subset(ROWS).x).any():
            raise InputError("This network's kernel is zero at every row. Give it variances above zero.")
        if conjugate:
            noise = 0.1 if self.noise is None else (self.noise / problem.unit[0]) ** 2
            if not any(free):
                return kernel, noise, free
            rows = source.subset(ROWS)
            targets = Targets(rows.x, response(problem, rows)[:, None], torch.ones_like(rows.weight), rows.weight)
        elif own or scales:
            noise, targets = 1.0, working(problem, source.subset(PILOT_ROWS), runtime)
        else:
            return kernel, 1.0, free
        search = Search(kernel, noise, free if conjugate else free._replace(noise=bool(problem.spreads.any())))
        return *search.run(Targets(*(tensor.to(runtime.device) for tensor in targets))), free

    def iterated(
        self, problem: Problem, source: Source, runtime: Runtime, kernel: Kernel, free: Free
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        a: Terms = kernel, [Span(len(kernel.tensors["points"]), 1.0, free.variance)]
        b: Terms | None = None
        if "multiplicative" in problem.components and (inputs := within(problem)):
            # b has a kernel of its own: an input that a ignores may still matter to it.
            scales = torch.zeros_like(kernel.tensors["scales"]).index_fill(0, torch.tensor(inputs), 1.0)
            candidates, basis = source.subset(4 * B_POINTS).x, kernel.having(scales=scales)
            variance = basis.tensors["variance"] / basis.diagonal(candidates).mean().clamp(min=1e-100)
            basis = basis.having(variance=variance).induced(candidates, B_POINTS)
            b = basis, [Span(len(basis.tensors["points"]), 0.3)]
        outputs = shaped(problem, leading=True)
        if self.noise is None:
            return Model(problem, source, runtime, outputs, a, b).fit()
        origin = [problem.origin[0], math.log(self.noise)]
        fixed = replace(problem, origin=origin, constant=sorted({*problem.constant, 1}))
        tensors, info = Model(fixed, source, runtime, outputs, a, b, pinned=1).fit()
        tensors["weights"][tensors["output"] == 1] = (origin[1] - problem.origin[1]) / problem.unit[1]
        return tensors, info

    def described(self, problem: Problem, source: Source, tensors: dict[str, Tensor], count: int) -> list[str]:
        family, points = problem.family, len(tensors["a.points"])
        notes = [
            f"The solve is exact, on all {count:,} rows."
            if count == source.rows
            else f"The solve uses {points:,} inducing points for {source.rows:,} rows."
        ]
        if family.leading < problem.p:
            names = [parameter.name for parameter in family.parameters]
            leading = ", ".join(names[: family.leading]) + " and the varying slopes" * (problem.q > problem.p)
            notes.append(f"Only the {leading} can vary with x, not the {' or '.join(names[family.leading :])}.")
        return notes


@dataclass(frozen=True, kw_only=True)
class NNGP(Process):
    """The Bayesian posterior of an infinitely wide network. See docs/latent-methods.md for the options."""

    name = "nngp"


@dataclass(frozen=True, kw_only=True)
class NTK(Process):
    """What gradient descent reaches in an infinitely wide network, with the uncertainty of the NTK's Gaussian process.

    Under squared error the mean is that of gradient flow for `time` on (squared error + `ridge` * squared change of
    the weights) / (2 * rows). Under any other likelihood the penalty is added to twice the negative log likelihood,
    and `time` is refused. With neither, the ridge is set by marginal likelihood. The other options are those of NNGP.
    """

    name = "ntk"

    time: float | None = None
    ridge: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("time", "ridge"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1e-100, 1e100)

    def descent(self) -> tuple[float | None, float | None]:
        return self.time, self.ridge
