"""The Laplace approximation for Gaussian weights and group references, with their variances estimated.

Each pass over the rows gives a quadratic model of the log likelihood. The references are eliminated from it,
the variances take MacKay's fixed-point update, and the weights take a damped Fisher scoring step.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet import failures
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource, Source
from anchornet.model.predictors.latent.features import Features, Slot
from anchornet.model.predictors.latent.linalg import cholesky, identity
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime, add_rows
from anchornet.training.methods.latent import correlation
from anchornet.training.references import propagation
from anchornet.training.references.elimination import Elimination
from anchornet.training.references.precision import Precision
from anchornet.training.references.spread import determined, largest, mackay
from anchornet.training.references.statistics import Cells, add_by_group, by_factor, by_group, for_groups

PASSES = 200
HALVINGS = 20
CHUNK = 2**21  # entries of the design at a time
CACHE = 2**24  # entries up to which the design is computed once and kept
STRIDE = 1.5  # the longest step in a parameter of shape, whose likelihood is too flat on one side to stop an overshoot
GROWTH = math.exp(2 * STRIDE)  # of a variance in such a step
POOLED = 20  # a row with a leverage of 1 / POOLED counts as standing alone
SMALLEST, LARGEST = 1e-12, 1e8
NOTHING = 1e-40  # the variance of what is fixed at zero


class Point(NamedTuple):
    weights: Tensor
    references: Tensor  # each group's deviation, (groups, q)

    def dot(self, other: "Point") -> float:
        return float(self.weights @ other.weights + (self.references * other.references).sum())

    def plus(self, other: "Point", times: float = 1.0) -> "Point":
        return Point(self.weights + times * other.weights, self.references + times * other.references)

    def over(self, other: "Point") -> "Point":
        return Point(self.weights / other.weights, self.references / other.references)

    def mixed(self, matrix: Tensor) -> "Point":
        return Point(self.weights, self.references @ matrix.T)


class Quadratic(NamedTuple):
    value: float
    gradient: Point
    correction: Point  # the part of the gradient that allows for the uncertainty of the mean
    information: Tensor  # (weights, weights)
    cross: Tensor  # (groups, q, weights)
    own: Tensor  # (cells, q, q)

    def in_terms_of(self, mixing: Tensor) -> "Quadratic":
        """Of v, where the references are mixing @ v."""
        gradient, correction = self.gradient.mixed(mixing.T), self.correction.mixed(mixing.T)
        return Quadratic(
            self.value, gradient, correction, self.information, mixing.T @ self.cross, mixing.T @ self.own @ mixing
        )


class Gaussian(NamedTuple):
    """weights = mean + root @ e, and a group's reference = mean - coupling @ root @ e + an error of its own."""

    mean: Point
    root: Tensor
    coupling: Tensor
    precision: Precision  # of those errors
    jitter: float

    def variances(self, *, restricted: bool) -> Point:
        """Unless `restricted`, the references' are those given the weights."""
        shared = _norms(self.coupling @ self.root) if restricted else 0.0
        return Point(_norms(self.root), shared + self.precision.variances)


class Covariance(NamedTuple):
    """What a row's leverage needs of a Gaussian."""

    mean: Point
    root: Tensor
    coupling: Tensor
    loading: Tensor


class Optimum(NamedTuple):
    gaussian: Gaussian
    variances: Tensor  # of each slot
    spread: Tensor  # s^2, (factors, q)
    settled: bool
    mixing: Tensor | None = None  # see `correlation`. The Gaussian and the spread are then those of v

    @property
    def references(self) -> tuple[Tensor, Tensor, Tensor]:
        """Their mean, their coupling and the root of their own errors."""
        gaussian = self.gaussian
        return _mixed(self.mixing, gaussian.mean.references, gaussian.coupling, gaussian.precision.independent_root)


def _mixed(mixing: Tensor | None, mean: Tensor, coupling: Tensor, root: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return (mean, coupling, root) if mixing is None else (mean @ mixing.T, mixing @ coupling, mixing @ root)


def _norms(matrices: Tensor) -> Tensor:
    return matrices.square().sum(-1)


@dataclass(frozen=True)
class Statistics:
    """The terms of a Quadratic for some rows. Without `features`, x is the design already."""

    problem: Problem
    features: Features | None
    outputs: Tensor
    cells: Cells
    point: Point
    previous: Covariance | None

    def z(self, point: Point, design: Tensor, batch: Rows) -> Tensor:
        z = design @ (point.weights[:, None] * self.outputs)
        return z if batch.group is None else z + point.references[batch.group].sum(1)

    def __call__(self, batch: Rows) -> list[Tensor]:
        problem, groups = self.problem, self.problem.groups
        design = batch.x if self.features is None else self.features.design(batch)
        z = self.z(self.point, design, batch)
        value = batch.weight @ problem.log_likelihood(z, batch)
        scores, information = self.derivatives(z, design, batch)
        scores = scores * batch.weight[:, None]
        information = information * batch.weight[:, None, None]
        size, output = len(self.outputs), self.outputs.argmax(1)
        total, cross = design.new_zeros(size, size), design.new_zeros(problem.q, groups, size)
        start = 0
        for index, count in enumerate(output.bincount().tolist()):
            weighted = design * information[:, index][:, output]
            total[start : start + count, start:] = design[:, start : start + count].T @ weighted[:, start:]
            start += count
            add_by_group(cross[index], weighted, batch.group)
        of_groups = by_group(scores, batch.group, groups, dim=1)
        own = by_group(information, self.cells.position(batch.group), len(self.cells))
        return [value, ((design.T @ scores) * self.outputs).sum(2), of_groups, total, cross, own]

    def variance(self, previous: Covariance, design: Tensor, batch: Rows) -> Tensor:
        """Of the first parameter's predictor, slopes included, on the scale of z."""
        direction = self.problem.jacobian(batch)[:, 0] / self.problem.unit[0]
        row = design * (direction @ self.outputs.T)
        if batch.group is None:
            return _norms(row @ previous.root)
        for index in direction.any(0).nonzero()[:, 0]:
            row = row - direction[:, index, None] * previous.coupling[batch.group, index].sum(1)
        own = direction[:, None, None] @ previous.loading[batch.group]
        return _norms(row @ previous.root) + _norms(own.flatten(1))

    def derivatives(self, z: Tensor, design: Tensor, batch: Rows) -> tuple[Tensor, Tensor]:
        """The corrected score stacked on its correction, and the information.

        A dispersion's score is averaged over the mean one posterior sd either side, which for the normal family
        divides the squared residuals by the residual degrees of freedom.
        """
        problem, previous, whole = self.problem, self.previous, replace(batch, censored=None)
        if previous is None:
            score = problem.score(z, batch)
            return torch.stack([score, torch.zeros_like(score)]), problem.information(z, whole, score)
        # The leverage is carried over from the last pass. The variance itself would lag behind the dispersion.
        both = torch.stack([self.z(previous.mean, design, batch), z])
        before, information = problem.information(both, whole, both).expand(2, len(z), -1, -1)
        variance = self.variance(previous, design, batch)
        leverage = failures.finite(variance * before[:, 0, 0], "leverages").clamp(1e-10, 1.0)
        most = (GROWTH * variance).clamp(1e-20, 4.0)  # a row far below a floor has no information to divide by
        shift = torch.zeros_like(z)
        shift[:, 0] = (leverage / information[:, 0, 0].clamp(min=NOTHING)).minimum(most).sqrt()
        score, above, below = problem.score(torch.stack([z, z + shift, z - shift]), batch)
        spreads = problem.spreads.to(z.device)
        correction = torch.where(spreads, (above + below) / 2 - score, 0.0)
        if propagation.applies(problem):
            assert batch.group is not None
            loadings = propagation.centres(problem, batch)[:, None] @ previous.loading[batch.group]
            found, information = propagation.matched(problem, batch, z, _norms(loadings).sum(1), score, information)
            correction = torch.where(spreads, correction, found - score)
        elif batch.censored is not None:
            # Products of scores estimate the information well only where many rows are pooled. Elsewhere take that
            # of an uncensored row, scaled to the curvature observed in the mean.
            share = ((below - above)[:, 0] / (2 * shift[:, 0] * information[:, 0, 0]).clamp(min=NOTHING)).clamp(
                0.0, 10.0
            )
            alone = (POOLED * leverage).clamp(max=1.0)[:, None, None]
            information = problem.information(z, batch, score).lerp(information * share[:, None, None], alone)
            leverage = leverage * share.clamp(max=1.0)
        left = (1 - torch.where(spreads, leverage[:, None], 0.0)).clamp(min=0.1).sqrt()
        return torch.stack([score + correction, correction]), information * left[:, :, None] * left[:, None]


def solve(quadratic: Quadratic, cells: Cells, point: Point, prior: Point) -> Gaussian:
    """The posterior under a quadratic likelihood and these prior variances, worked in units of the prior's sds."""
    gradient, scale = quadratic.gradient.plus(point.over(prior), -1), prior.weights.sqrt()
    spread = prior.references[[groups.start for groups in cells.factors]].sqrt()
    precision = Precision(cells, quadratic.own, spread)
    coupling, absorbed = Elimination.of(precision, quadratic.cross)
    reduced = quadratic.information - absorbed
    outer, jitter = cholesky(reduced * scale[:, None] * scale + identity(reduced))
    root = scale[:, None] * torch.linalg.solve_triangular(outer, identity(outer), upper=False).T
    step = root @ (root.T @ (gradient.weights - gradient.references.flatten() @ coupling.flatten(0, 1)))
    moves = precision.times(gradient.references) - coupling @ step
    return Gaussian(point.plus(Point(step, moves)), root, coupling, precision, jitter)


class Engine:
    def __init__(
        self,
        problem: Problem,
        source: Source,
        cells: Cells,
        features: Features,
        slots: list[Slot],
        runtime: Runtime,
        *,
        restricted: bool,
        mixing: Tensor | None = None,
    ) -> None:
        """A `restricted` spread allows for the weights' uncertainty, as in REML. Otherwise it is the likeliest."""
        self.problem, self.source, self.cells, self.runtime = problem, source, cells, runtime
        self.restricted = restricted
        self.features: Features | None = features
        device, size = runtime.device, len(features.outputs)
        self.correlated = correlation.correlated(problem)
        self.mixing = torch.eye(problem.q).double().to(device) if self.correlated and mixing is None else mixing
        self.outputs, self.chunk = features.outputs.to(device), max(512, CHUNK // size)
        if source.rows == len(source.sample) and source.rows * size <= CACHE:
            rows = source.sample.to(device)
            self.source = MemorySource(replace(rows, x=features.design(rows)))
            self.features, self.runtime = None, replace(runtime, client=None)
            self.probe = self.source.subset(1000).x
        else:
            self.probe = features.design(source.subset(1000).to(device))
        spans = torch.tensor([slot.span for slot in slots], dtype=torch.float64, device=device)
        self.slot = torch.arange(len(slots), device=device).repeat_interleave(spans[:, 0].long())
        self.initial, self.learnt, self.kept = spans[:, 1], spans[:, 2].bool(), spans[:, 3]
        self.grouped = problem.varies.to(device).expand(len(problem.factors), -1)
        entries = torch.arange(problem.q, device=device)
        self.shapes = (entries >= problem.family.leading) & (entries < problem.p)
        self.shape_slopes = self.outputs[:, self.shapes].any(1) & (features.layout.column.to(device) > 0)

    def measure(self, point: Point, previous: Covariance | None) -> Quadratic:
        if self.mixing is not None:
            point = point.mixed(self.mixing)
            if previous is not None:
                mean, coupling, loading = _mixed(
                    self.mixing, previous.mean.references, previous.coupling, previous.loading
                )
                previous = Covariance(Point(previous.mean.weights, mean), previous.root, coupling, loading)
        statistics = Statistics(self.problem, self.features, self.outputs, self.cells, point, previous)
        value, slopes, of_groups, upper, cross, own = self.source.total(statistics, self.chunk, self.runtime)
        gradient, correction = (Point(*pair) for pair in zip(slopes, of_groups, strict=True))
        information = upper.triu() + upper.triu(1).T
        found = Quadratic(float(value), gradient, correction, information, cross.transpose(0, 1).contiguous(), own)
        return found if self.mixing is None else found.in_terms_of(self.mixing)

    def turned(self, gaussian: Gaussian, spread: Tensor, point: Point, quadratic: Quadratic) -> tuple[Point, Quadratic]:
        """The same two, once the mixing is updated."""
        if self.mixing is None:
            return point, quadratic
        errors = torch.cat([gaussian.coupling @ gaussian.root, gaussian.precision.root], -1)
        covariances = torch.einsum("gat,gbt->ab", errors, errors)
        turn = correlation.turn(self.correlated, gaussian.mean.references, covariances, spread[0])
        self.mixing = self.mixing @ turn
        return point.mixed(turn.inverse()), quadratic.in_terms_of(turn)

    def updated(self, gaussian: Gaussian, variances: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """MacKay's update: a variance becomes the squared norm over the number of weights that the data determine.

        Each slot's sd has a half-Cauchy prior, whose mode is taken on the log scale if the slot is `kept`.
        """
        (weights, references), uncertain = gaussian.mean, gaussian.variances(restricted=self.restricted)
        terms = torch.stack([weights.square(), 1 - uncertain.weights / variances[self.slot]])
        norm, count = add_rows(terms.new_zeros(2, len(variances)), 1, self.slot, terms)
        ratio = (norm / variances + self.kept) / (count.clamp(min=1e-14) + 2 * variances / (variances + self.initial))
        factors = self.problem.factors
        freedom = determined(factors, uncertain.references, for_groups(factors, spread))
        change = mackay(by_factor(factors, references.square()), freedom) / spread
        return (
            (variances * ratio.clamp(0.1, 10)).clamp(SMALLEST, LARGEST).where(self.learnt, variances),
            (spread * change.clamp(0.1, 10))
            .clamp(SMALLEST, LARGEST)
            .minimum(largest(self.problem).to(spread) ** 2)
            .where(self.grouped, spread),
        )

    def prior(self, variances: Tensor, spread: Tensor) -> Point:
        return Point(variances[self.slot], for_groups(self.problem.factors, spread))

    def run(self, tolerance: float, start: tuple[Point, Tensor, Tensor] | None = None, passes: int = PASSES) -> Optimum:
        """Stop once a step would move the fit by less than sqrt(tolerance) posterior sds.

        The first step leaves the shapes without slopes. A few rows with a large effect would otherwise pass for noisy.
        """
        zeros = self.outputs.new_zeros
        point, variances, spread = start or (
            Point(zeros(len(self.outputs)), zeros(self.problem.groups, self.problem.q)),
            self.initial,
            torch.where(self.shapes, 0.1**2, zeros(self.grouped.shape) + 0.5**2).where(self.grouped, NOTHING),
        )
        quadratic = self.measure(point, None)
        # Where a solve costs much less than a pass, several updates share the pass.
        updates = 3 if self.source.rows > 4 * len(self.outputs) else 1
        estimates = bool(self.learnt.any() or self.grouped.any())
        with self.runtime.bar(passes, "passes") as bar:
            for index in range(passes):
                before = torch.cat([variances, spread.flatten()])
                prior = self.prior(variances, spread)
                if not (index or start):
                    prior = prior._replace(weights=prior.weights.masked_fill(self.shape_slopes, NOTHING))
                gaussian = solve(quadratic, self.cells, point, prior)
                for _ in range(updates if estimates and index > 1 else 0):
                    point, quadratic = self.turned(gaussian, spread, point, quadratic)
                    variances, spread = self.updated(gaussian, variances, spread)
                    gaussian = solve(quadratic, self.cells, point, prior := self.prior(variances, spread))
                step = gaussian.mean.plus(point, -1)
                gain = quadratic.gradient.plus(point.over(prior), -1).dot(step)
                # A variance near zero moves nothing yet, but may be on its way back.
                steady = index > 1 and bool((torch.cat([variances, spread.flatten()]) < 2 * before).all())
                if steady and gain < tolerance:
                    return Optimum(gaussian, variances, spread, True, self.mixing)
                point, quadratic, length = self.search(quadratic, point, step, prior, gain)
                if length == 0 or (steady and length < 1 and length * gain < tolerance):
                    break
                bar.update()
        return Optimum(gaussian._replace(mean=point), variances, spread, gain < 1, self.mixing)

    def search(
        self, quadratic: Quadratic, point: Point, step: Point, prior: Point, gain: float
    ) -> tuple[Point, Quadratic, float]:
        """Halve the step until the objective rises by a fair share of the `gain` that its slope promises."""
        previous = None
        if self.problem.spreads.any() or self.source.sample.censored is not None or propagation.applies(self.problem):
            # As in REML, what corrects a dispersion is the uncertainty of the mean given the dispersion.
            held = self.outputs[:, self.shapes].any(1)
            given = Point(prior.weights.masked_fill(held, NOTHING), prior.references.masked_fill(self.shapes, NOTHING))
            found = solve(quadratic, self.cells, point, given)
            previous = Covariance(point, found.root, found.coupling, found.precision.independent_root)
        moves = torch.cat([self.probe @ (step.weights[:, None] * self.outputs), step.references])
        length = STRIDE / max(float(torch.where(self.shapes, moves.abs(), 0.0).max()), STRIDE)
        slope, curvature = quadratic.correction.plus(point.over(prior), -1).dot(step), step.over(prior).dot(step)
        for _ in range(HALVINGS):
            trial = self.measure(moved := point.plus(step, length), previous)
            rise = trial.value - quadratic.value + length * slope - length**2 * curvature / 2
            if rise >= 0.2 * length * gain - 1e-12 * abs(quadratic.value):
                return moved, trial, length
            length /= 2
        return point, quadratic, 0.0
