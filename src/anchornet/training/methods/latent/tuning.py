"""A kernel's variances and input scales, by the marginal likelihood of a few hundred rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet import failures
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.model.predictors.latent.kernel import Kernel
from anchornet.model.predictors.latent.linalg import cholesky
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.theory.kernels import limit
from anchornet.training.methods.latent.linear import Linear

ROWS = 800
STAGES = ((300, 30), (ROWS, 10))  # rows and evaluations: most of the way is covered on fewer rows
FEW = 10  # distinct rows, below which their repeats are all that there is to learn from
PILOT_WEIGHTS = 500
SCALE_SD, HIDDEN_SD, VARIANCE_SD = 2.0, 2.0, 5.0  # of the normal priors on the logarithms
SPENT = 3  # degrees of freedom that the search is taken to cost the noise, which small tables would put near zero
LEVEL = 100.0  # the variance of the intercept, over the targets' mean square


class Targets(NamedTuple):
    """values ~ Normal(f(x), noise / precision), each row counted `weight` times."""

    x: Tensor
    values: Tensor  # (rows, outputs)
    precision: Tensor
    weight: Tensor

    def merged(self) -> "Targets":
        """Without the repeats of a row that nothing at its x contradicts. They would prove that there is no noise."""
        inputs = self.x.shape[1]
        table, place = torch.column_stack([self.precision, self.x, self.values]).unique(dim=0, return_inverse=True)
        weight = table.new_zeros(len(table)).index_add_(0, place, self.weight)
        _, cell, sizes = table[:, : 1 + inputs].unique(dim=0, return_inverse=True, return_counts=True)
        if len(table) >= FEW:
            weight = weight.where(sizes[cell] > 1, weight.clamp(max=1.0))
        return Targets(table[:, 1 : 1 + inputs], table[:, 1 + inputs :], table[:, 0], weight)


class Free(NamedTuple):
    variance: bool
    noise: bool
    hidden: bool
    scales: bool


def response(problem: Problem, batch: Rows) -> Tensor:
    """y on the scale of z, for the normal family."""
    assert batch.y is not None
    z = (batch.y - problem.origin[0] - (0.0 if batch.offset is None else batch.offset)) / problem.unit[0]
    return z if batch.drift is None else z - batch.drift[:, 0]


def working(problem: Problem, sample: Rows, runtime: Runtime) -> Targets:
    """The working response of Fisher scoring for a, about a linear fit with constant dispersion."""
    leading = problem.family.leading
    constant = sorted({*problem.constant, *range(leading, problem.p)})
    components = ["additive"] if problem.inputs * problem.q <= PILOT_WEIGHTS else []
    pilot = replace(problem, network=None, constant=constant, components=components)
    if not components:
        pilot, rows = replace(pilot, inputs=0, group_level=[]), replace(sample, x=sample.x[:, :0])
    else:
        rows = sample
    parts = Linear().fit(pilot, MemorySource(rows), 0, replace(runtime, progress=False)).components(rows)
    z = parts["reference"] + parts["additive"]
    score = problem.score(z, sample)
    information = problem.information(z, replace(sample, censored=None), score).expand(len(z), -1, -1)
    precision = information.diagonal(dim1=1, dim2=2)[:, :leading].mean(1).clamp(min=1e-6)
    return Targets(
        sample.x, parts["additive"][:, :leading] + score[:, :leading] / precision[:, None], precision, sample.weight
    )


@dataclass(frozen=True)
class Search:
    """The point is the logarithms of the variance, the noise, the two hidden variances and the scales, each over its
    starting value. A free variance is that of the kernel over its mean diagonal, which the others then hardly move.
    """

    kernel: Kernel
    noise: float
    free: Free

    def matrix(self, point: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel without its variance, and that variance."""
        network, factors = self.kernel.network, point.exp()
        hidden = {"weight_var": network.weight_var * factors[2], "bias_var": network.bias_var * factors[3]}
        matrix = limit(network, x.double() * factors[4:], None, self.kernel.kind, **hidden)
        size = matrix.diagonal().mean().clamp(min=1e-100) if self.free.variance else 1.0
        return matrix, float(self.kernel.variance) * factors[0] / size

    def objective(self, values: np.ndarray, targets: Targets) -> tuple[float, np.ndarray]:
        """The negative log posterior per row, and its gradient."""
        point = torch.tensor(values, device=targets.x.device, requires_grad=True)
        rows, outputs = targets.values.shape
        with torch.enable_grad():
            matrix, variance = self.matrix(point, targets.x)
            noise = self.noise * point[1].exp() / (targets.precision * targets.weight)
            matrix = variance * matrix + torch.diag(noise + 1e-11 * variance * matrix.diagonal())
            priors = (point[0] / VARIANCE_SD) ** 2 + (point[2:4] / HIDDEN_SD).square().sum()
            repeats = outputs * (targets.weight - 1).sum() - min(SPENT, rows / 6)
            rest = priors + (point[4:] / SCALE_SD).square().sum() + repeats * point[1]
            factor = cholesky(matrix.detach() + LEVEL * targets.values.square().mean())[0]
            solved = torch.cholesky_solve(targets.values, factor)
            value = (solved * targets.values).sum() + 2 * outputs * factor.diagonal().log().sum() + rest.detach()
            slope = torch.addmm(torch.cholesky_inverse(factor), solved, solved.T, beta=outputs, alpha=-1)
            (gradient,) = torch.autograd.grad([matrix, rest], point, [slope, torch.ones_like(rest)])
        return float(value) / (2 * rows), failures.finite(
            gradient, "gradients of the marginal likelihood"
        ).cpu().numpy() / (2 * rows)

    def run(self, targets: Targets) -> tuple[Kernel, float]:
        """The tuned kernel, and the noise's variance."""
        targets = targets.merged() if self.free.noise else targets
        free, network, (rows, inputs) = self.free, self.kernel.network, targets.x.shape
        ranges = [(-12, 12), (-22, 5), (-4, 4), (-7, 7), *[(-7, 4)] * inputs]
        moving = [free.variance, free.noise, free.hidden, free.hidden, *[free.scales] * inputs]
        bounds = [pair if moves else (0, 0) for pair, moves in zip(ranges, moving, strict=True)]
        values = np.zeros(len(bounds))
        for size, evaluations in STAGES:
            chosen = torch.linspace(0, rows - 1, min(size, rows)).round().long()
            part = Targets(*(tensor[chosen] for tensor in targets))
            options = {"maxfun": evaluations, "ftol": 1e-5}
            values = scipy.optimize.minimize(
                self.objective, values, (part,), "L-BFGS-B", True, bounds=bounds, options=options
            ).x
        point = torch.tensor(values)
        variance = self.matrix(point.to(part.x.device), part.x)[1].cpu()
        weight, bias = network.weight_var * math.exp(values[2]), network.bias_var * math.exp(values[3])
        network = replace(network, weight_var=weight, bias_var=bias)
        return replace(self.kernel, network=network, variance=variance, scales=point[4:].exp()), self.noise * math.exp(
            values[1]
        )
