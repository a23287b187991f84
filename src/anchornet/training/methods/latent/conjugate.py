"""Gaussian processes with a normal likelihood and no groups, which need no iteration."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictor import Findings
from anchornet.model.predictors.latent.features import ADDITIVE, REFERENCE, Features, Layout, Slot, Span
from anchornet.model.predictors.latent.kernel import Kernel
from anchornet.model.predictors.latent.linalg import cholesky, jitter_notes, whiten
from anchornet.model.predictors.latent.posterior import Groups
from anchornet.model.predictors.latent.process import ProcessPosterior
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.latent.tuning import ROWS, Free, response

CHUNK = 2048


class Solution(NamedTuple):
    """On the scale of z. The weights are the intercept's, then those of the kernel's centred columns."""

    kernel: Kernel
    centre: Tensor
    weights: Tensor
    root: Tensor
    signal: float  # a further factor on the kernel
    noise: float
    level: float = 0.0  # the variance of the mean of f that the weights leave out
    jitter: float = 0.0


@dataclass(frozen=True)
class Conjugate:
    problem: Problem
    source: Source
    runtime: Runtime
    free: Free

    def exact(self, kernel: Kernel, noise: float) -> Solution:
        """One Cholesky factorisation of the kernel plus the noise, which then whitens the columns."""
        rows = Rows.concatenate(list(self.source)).to(self.runtime.device)
        matrix, share = kernel.matrix(rows.x), rows.weight / self.source.weight
        means = matrix @ share
        diagonal = matrix.diagonal().add_(noise / rows.weight).clone()
        factor, jitter = cholesky(matrix)
        nugget = noise / rows.weight + jitter * diagonal
        y, ones, centre = whiten(factor, torch.stack([response(self.problem, rows), torch.ones_like(means), means]))
        intercept = ones @ y / (ones @ ones)
        weights, signal = y - intercept * ones, 1.0
        if self.free.variance and self.free.noise and len(rows) > ROWS:
            # A common factor on both variances has a closed form, so it is taken from all the rows.
            signal = float(weights @ weights) / self.source.weight
        kernel = replace(kernel, points=rows.x.cpu(), nugget=nugget.cpu())
        vars(kernel)["factor"] = factor.cpu()  # or the first prediction would factorise the matrix again
        root = torch.cat([(1 - centre @ ones)[None], -ones])[:, None] * math.sqrt(signal) / ones.norm()
        level = signal * max(float(share @ means - centre @ centre), 0.0)
        weights = torch.cat([(intercept + centre @ weights)[None], weights])
        return Solution(kernel, centre, weights, root, signal, signal * noise, level, jitter)

    def induced(self, kernel: Kernel, noise: float, time: float | None, ridge: float | None) -> Solution:
        """One pass over the rows. The variance that the points leave out counts as noise, at its mean over the rows."""
        total = self.source.weight
        gram, left = self.source.total(partial(_products, self.problem, kernel), CHUNK, self.runtime)
        means = gram[0, 1:] / total
        centred = gram[1:, 1:] - total * means[:, None] * means
        values, vectors = torch.linalg.eigh(centred[1:, 1:])
        values, along = values.clamp(min=0), vectors.T @ centred[1:, 0]
        missed, squares = max(float(left) / total, 0.0), float(centred[0, 0])
        signal = 1.0
        if self.source.rows > ROWS and (self.free.variance or self.free.noise):
            signal, noise = self.retuned(values.cpu().numpy(), along.cpu().numpy(), squares, missed, noise)
        effective = noise + signal * missed
        shrunk = 1 / (values + effective / signal)
        weights, intercept = vectors @ (shrunk * along), means[0]
        if time is not None or ridge is not None:
            weights = descended(gram[2:, 2:] * signal, centred[1:, 0] * signal, total, time, ridge or 0.0)
            intercept = intercept + means[1:] @ weights
        root = torch.block_diag(left.new_tensor(total**-0.5), vectors * shrunk.sqrt()) * math.sqrt(effective)
        return Solution(kernel, means[1:], torch.cat([intercept[None], weights]), root, signal, noise)

    def retuned(
        self, values: np.ndarray, along: np.ndarray, squares: float, missed: float, noise: float
    ) -> tuple[float, float]:
        """The factor on the kernel and the noise that maximise the marginal likelihood of all rows."""

        def objective(point: np.ndarray) -> float:
            signal, effective = math.exp(point[0]), noise * math.exp(point[1]) + math.exp(point[0]) * missed
            residual = max(squares - (along**2 / (values + effective / signal)).sum(), 1e-14 * squares)
            penalty = np.log1p(values * signal / effective).sum()
            return math.log(effective) + (residual / effective + penalty) / self.source.weight

        bounds = [(-5, 5) if self.free.variance else (0, 0), (-2, 10) if self.free.noise else (0, 0)]
        best = scipy.optimize.minimize(objective, np.zeros(2), method="Powell", bounds=bounds).x
        return math.exp(best[0]), noise * math.exp(best[1])

    def posterior(self, solution: Solution) -> ProcessPosterior:
        """The weights are the mean's intercept, the columns', and the log scale."""
        problem, size = self.problem, len(solution.centre)
        one = Span(1, 1.0)
        slots = [Slot(0, REFERENCE, 0, one), Slot(0, ADDITIVE, 1, Span(size, 1.0)), Slot(1, REFERENCE, 0, one)]
        scale = (math.log(solution.noise) / 2 + math.log(problem.unit[0]) - problem.origin[1]) / problem.unit[1]
        sd = 1 / math.sqrt(2 * max(self.source.weight, 1)) / problem.unit[1] if self.free.noise else 0.0
        root = solution.root.cpu()
        return ProcessPosterior(
            problem=problem,
            findings=Findings(notes=jitter_notes(solution.jitter)),
            features=Features(layout=Layout.of(slots), a=solution.kernel, centre=solution.centre.cpu()),
            weights=torch.cat([solution.weights.cpu(), root.new_tensor([scale])]),
            root=torch.block_diag(root, root.new_tensor(sd)),
            signal=root.new_tensor([solution.signal, 0.0]),
            groups=Groups(*(root.new_zeros(shape) for shape in ([0, 2], [0, 2], [0, 2, size + 2], [0, 2, 2]))),
            level=solution.level,
        )


def _products(problem: Problem, kernel: Kernel, batch: Rows) -> list[Tensor]:
    """The weighted products of (1, y, the columns), and the weighted variance that the columns leave out."""
    columns = kernel(batch.x)
    left = batch.weight @ (kernel.diagonal(batch.x) - columns.square().sum(1))
    rows = torch.column_stack([torch.ones_like(batch.weight), response(problem, batch), columns])
    rows *= batch.weight.sqrt()[:, None]
    return [rows.T @ rows, left]


def descended(gram: Tensor, pull: Tensor, total: float, time: float | None, ridge: float) -> Tensor:
    """The weights after gradient flow from zero on (squared error + ridge * squared weights) / (2 * total)."""
    values, vectors = torch.linalg.eigh(gram)
    values = values.clamp(min=1e-16 * float(values[-1])) + ridge
    reached = 1.0 if time is None else -torch.expm1(-time * values / total)
    return vectors @ (reached / values * (vectors.T @ pull))
