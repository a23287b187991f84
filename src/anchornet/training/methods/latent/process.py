"""Gaussian processes whose kernel is a network's infinite-width limit."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from anchornet.errors import InputError, check_number, check_whole
from anchornet.features.sources import Source
from anchornet.model.predictor import Predictor
from anchornet.model.predictors.latent.features import Span
from anchornet.model.predictors.latent.kernel import Kernel
from anchornet.model.predictors.latent.process import ProcessPosterior
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.theory.networks import Network
from anchornet.threads import single_thread
from anchornet.training.methods.latent.conjugate import Conjugate
from anchornet.training.methods.latent.robust import robust
from anchornet.training.methods.latent.selection import Prior, Selection, check_room, room, shaped, within
from anchornet.training.methods.latent.tuning import ROWS, Free, Search, Targets, response, working
from anchornet.training.methods.method import Method

DEFAULT = Network(depth=2, activation="relu", weight_var=2.0, bias_var=1.0)
EXACT_ROWS, MAX_EXACT_ROWS = 8_192, 20_000  # with a normal likelihood and no groups
CONJUGATE_POINTS = 2_048
ITERATED_ROWS, ITERATED_POINTS, ITERATED_WEIGHTS = 800, 512, 1_600  # otherwise, where the solve is repeated
B_POINTS = 64
PILOT_ROWS = 10_000


@dataclass(frozen=True, kw_only=True)
class Process(Method):
    """Whatever is left as None is set by marginal likelihood, or by the size of the table.

    `variance` multiplies the kernel, which describes the standardised response or link. With a network of the user's
    it defaults to 1. `noise` is the normal family's scale, in the response's units. `scales` learns a factor for each
    input. `inducing` is the number of inducing points; as many as there are rows give the exact solve.
    """

    title = "network"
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
    def predictor(self) -> type[Predictor]:
        return ProcessPosterior

    def descent(self) -> tuple[float | None, float | None]:
        """The training time and the ridge."""
        return None, None

    def may_overfit_noise(self, problem: Problem) -> bool:
        return self.noise is None

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Predictor:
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
        solver = Conjugate(problem, source, runtime, free)
        if self.can_be_exact(problem, conjugate) and count == source.rows:
            posterior = solver.posterior(solver.exact(kernel, noise))
        elif conjugate:
            kernel = kernel.induced(source.subset(2 * count).x, count)
            posterior = solver.posterior(solver.induced(kernel, noise, *self.descent()))
        else:
            kernel = kernel.induced(source.subset(2 * count).x, count)
            with single_thread() if source.rows <= ITERATED_ROWS else nullcontext():
                posterior = self.iterated(problem, source, runtime, kernel, free)
        notes = [*self.described(problem, source, len(posterior.kernel.points), count), *posterior.findings.notes]
        return robust(replace(posterior, findings=replace(posterior.findings, notes=notes)), source)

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
        kernel = Kernel(
            network=problem.network or DEFAULT,
            kind=self.name,
            variance=ones.new_tensor(variance or 1.0),
            scales=ones,
            points=source.sample.x[:0],
        )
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
    ) -> ProcessPosterior:
        a: Prior = kernel, [Span(len(kernel.points), 1.0, free.variance)]
        b: Prior | None = None
        if "multiplicative" in problem.components and (inputs := within(problem)):
            # b has a kernel of its own: an input that a ignores may still matter to it.
            scales = torch.zeros_like(kernel.scales).index_fill(0, torch.tensor(inputs), 1.0)
            candidates, basis = source.subset(4 * B_POINTS).x, replace(kernel, scales=scales)
            variance = basis.variance / basis.diagonal(candidates).mean().clamp(min=1e-100)
            basis = replace(basis, variance=variance).induced(candidates, B_POINTS)
            b = basis, [Span(len(basis.points), 0.3)]
        outputs = shaped(problem, leading=True)
        if self.noise is None:
            return Selection(problem, source, runtime, outputs, a, b).fit(ProcessPosterior)
        origin = [problem.origin[0], math.log(self.noise)]
        fixed = replace(problem, origin=origin, constant=sorted({*problem.constant, 1}))
        posterior = Selection(fixed, source, runtime, outputs, a, b, pinned=1).fit(ProcessPosterior)
        scale = (origin[1] - problem.origin[1]) / problem.unit[1]
        weights = posterior.weights.masked_fill(posterior.features.layout.output == 1, scale)
        return replace(posterior, problem=problem, weights=weights)

    def described(self, problem: Problem, source: Source, points: int, count: int) -> list[str]:
        family = problem.family
        notes = [
            f"The solve is exact, on all {count:,} rows."
            if count == source.rows
            else f"The solve uses {points:,} inducing points for {source.rows:,} rows."
        ]
        if family.leading < problem.p:
            names = [parameter.name for parameter in family.parameters]
            leading = ", ".join(names[: family.leading]) + (" and the varying slopes" if problem.slope_means else "")
            notes.append(f"Only the {leading} can vary with x, not the {' or '.join(names[family.leading :])}.")
        return notes


@dataclass(frozen=True, kw_only=True)
class NNGP(Process):
    """The Bayesian posterior of an infinitely wide network.

    Args:
        variance: a factor on the kernel. None estimates it, or is 1 with your own network.
        noise: the normal family's scale, in the response's units. None estimates it.
        scales: whether to learn a factor for each input.
        inducing: the number of inducing points. None suits the table, and as many as there are rows is exact.

    Example:
        >>> fit = an.fit("y ~ x + z", data, method=an.NNGP(noise=1.0, scales=False))
    """

    name = "nngp"
    theory = "infinite width, Bayesian"


@dataclass(frozen=True, kw_only=True)
class NTK(Process):
    """What gradient descent reaches in an infinitely wide network, with the uncertainty of the NTK's Gaussian process.

    Under squared error the mean is that of gradient flow on (squared error + `ridge` * squared change of the weights) /
    (2 * rows). Under any other likelihood the penalty is added to twice the negative log likelihood.

    Args:
        variance, noise, scales, inducing: as in `NNGP`.
        time: how long the flow runs: steps times learning rate. It is for squared error alone.
        ridge: None is 0 with `time`, and otherwise set by marginal likelihood.

    Example:
        >>> method = an.NTK(time=50.0)
    """

    name = "ntk"
    theory = "infinite width, gradient descent"

    time: float | None = None
    ridge: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("time", "ridge"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1e-100, 1e100)

    def descent(self) -> tuple[float | None, float | None]:
        return self.time, self.ridge
