"""Whether near rows share what the networks leave, and which distance says so.

Each fold's rows are kriged from the residuals of the rows that its networks trained on, as new rows will be from all.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.features.bends import Bends
from anchornet.features.rows import Rows
from anchornet.model import metrics, scoring
from anchornet.model.latent import rows_for, total_covariance
from anchornet.model.model import Model
from anchornet.model.problem import Problem
from anchornet.model.stages.neighbours import Kriging, Move, Neighbours
from anchornet.runtime import generator, lottery
from anchornet.training.methods.erm.nodes import log_predictive
from anchornet.training.stages.training import Training

ROWS, INPUTS = 100_000, 200  # at most. Beyond either, the search would take longer than the networks did
FEWEST_ROWS = 200  # held out, which could show a gain
ROUNDS, STEPS, BATCH, RATE = 3, 40, 512, 0.1  # searches for the neighbours, and Adam's steps after each
SPEEDS = (1.0, 3.0, 1.0, 0.5, 0.5)  # factors on that rate, for each field of `_Logs`
# Nats for the square of a log scale's distance from the others', and for that of an entry of the mixing.
SHRINKAGE, UNMIXING = 2.0, 0.2
# Without a limit, descent can shrink the kernel to nothing and multiply it up, so that a rare near row moves z vastly.
MOST_GAIN = 1.5
CHANGE = 0.5  # nats for the square of a change of log scale, where few held-out rows may bear on it
LEAST_NUGGET = 1e-3  # keeps the solve sound where neighbours coincide
CLEAR = 2.0  # standard errors of the gain, on rows that did not learn the distance


class Held(NamedTuple):
    """The folds' rows, one after another, and what their own networks say of them."""

    rows: Rows
    fold: Tensor
    log_shares: Tensor  # (members, rows)
    mean: Tensor  # (members, rows, q)
    variance: Tensor


def learn_neighbours(model: Model, training: Training) -> Neighbours | None:
    """Each half of the held-out rows learns a distance and tests the other's. The better then learns from all."""
    if not _applies(model, training):
        return None
    problem, rows, models = model.problem, training.prepared.source.sample, training.models(model)
    bends, start = Bends.learn(rows, problem.numeric), _Logs.first(problem)
    stages = [
        _stage(own, rows[~np.isin(scoring.units(rows), scoring.units(fold.rows))], bends, start.kriging())
        for own, fold in zip(models, training.folds, strict=True)
    ]
    search = _Search(problem, stages, _held(models, [fold.rows for fold in training.folds]), model.spec.seed)
    held = search.held.rows
    half = torch.from_numpy(lottery(scoring.units(held), model.spec.seed) < 0.5)
    gains, found = torch.zeros(len(held), dtype=torch.float64), []
    for chosen in (half, ~half):
        found.append(search.descended(start, chosen.nonzero()[:, 0]))
        gains[~chosen] = search.gains(found[-1].kriging(), (~chosen).nonzero()[:, 0])
    gain = metrics.mean(gains.numpy(), held.weight.numpy())
    if not gain.value > CLEAR * gain.error(scoring.units(held)):
        return None
    better = found[int(gains[half].mean() > gains[~half].mean())]
    kriging = search.descended(better, torch.arange(len(held))).kriging()
    training.of_folds[Neighbours] = [replace(own, kriging=kriging) for own in stages]
    return _stage(model.quick, rows, bends, kriging)


def _applies(model: Model, training: Training) -> bool:
    """References and a drift already carry what near rows share, and a mixture's locations have no one residual."""
    problem, source = model.problem, training.prepared.source
    if not training.method.may_keep_rows or problem.groups or model.encoder.clock or problem.family.swaps_roles:
        return False
    is_small = 0 < problem.inputs <= INPUTS and len(source.sample) == source.rows <= ROWS
    return is_small and sum(len(fold.rows) for fold in training.folds) >= FEWEST_ROWS


class _Logs(NamedTuple):
    """A kriging's numbers, as they are descended."""

    scales: Tensor
    mixing: Tensor  # of the inputs, beside the identity, times their count
    rest: Tensor  # the nugget, and the gain as a logit of its limit
    spreads: Tensor
    disagreement: Tensor

    @classmethod
    def first(cls, problem: Problem) -> "_Logs":
        """Two rows at random are then about three length scales apart."""
        scales = torch.full((problem.inputs,), math.log(2 / problem.inputs**0.5), dtype=torch.float64)
        return cls(
            scales,
            torch.diag(0 * scales),
            scales.new_tensor([-1.5, -math.log(MOST_GAIN - 1)]),
            scales.new_zeros(2, problem.q),
            scales.new_zeros(2, 1),
        )

    def penalty(self) -> Tensor:
        metric = SHRINKAGE * (self.scales - self.scales.mean()).square().sum() + UNMIXING * self.mixing.square().sum()
        return metric + CHANGE * (self.spreads.square().sum() + self.disagreement.square().sum())

    def kriging(self) -> Kriging:
        metric = self.scales.exp()[:, None] * (torch.eye(len(self.scales)) + self.mixing / len(self.scales))
        nugget, gain = self.rest[0].exp() + LEAST_NUGGET, MOST_GAIN * self.rest[1].sigmoid()
        return Kriging(metric, nugget, gain, self.spreads, self.disagreement)


class _Search:
    def __init__(self, problem: Problem, stages: list[Neighbours], held: Held, seed: int) -> None:
        self.problem, self.stages, self.held, self.random = problem, stages, held, generator(seed)
        self.points = stages[0].bends.straightened(held.rows.x.double())
        self.residuals, self.weights = (
            torch.cat([getattr(own, name) for own in stages]) for name in ("residuals", "weights")
        )
        self.training = torch.cat([own.points for own in stages])
        self.starts = torch.tensor([0, *(len(own.x) for own in stages)]).cumsum(0)

    def descended(self, start: _Logs, chosen: Tensor) -> _Logs:
        """By the likelihood of these held-out rows. Adam is spelt out, since `torch.optim` takes seconds to import."""
        logs, weight = _Logs(*(own.clone().requires_grad_() for own in start)), self.held.rows.weight
        moments = [(torch.zeros_like(own), torch.zeros_like(own)) for own in logs]
        for step in range(ROUNDS * STEPS):
            if step % STEPS == 0:
                near = self._nearest(logs.kriging(), chosen)
            some = torch.randperm(len(chosen), generator=self.random)[:BATCH]
            with torch.enable_grad():
                values = self._likelihoods(self._move(logs.kriging(), chosen[some], near[some]), chosen[some])
                loss = logs.penalty() / len(chosen) - values @ weight[chosen[some]] / weight[chosen[some]].sum()
                gradients = torch.autograd.grad(loss, logs)
            rate = RATE * (1 - step / (ROUNDS * STEPS))
            for own, gradient, (first, second), size in zip(logs, gradients, moments, SPEEDS, strict=True):
                first.lerp_(gradient.nan_to_num_(0.0, 0.0, 0.0), 0.2)
                second.lerp_(gradient.square(), max(0.05, 1 / (step + 1)))
                own -= size * rate * first / (second.sqrt() + 1e-12)
        return _Logs(*map(Tensor.detach, logs))

    def gains(self, kriging: Kriging, chosen: Tensor) -> Tensor:
        found = []
        for some in chosen.split(rows_for(self.problem)):
            move = self._move(kriging, some, self._nearest(kriging, some))
            found.append(self._likelihoods(move, some) - self._likelihoods(None, some))
        return torch.cat(found)

    def _nearest(self, kriging: Kriging, chosen: Tensor) -> Tensor:
        """These rows are in the order of their folds."""
        each = ((at, self.points[chosen[self.held.fold[chosen] == at]]) for at in range(len(self.stages)))
        return torch.cat([self.starts[at] + kriging.nearest(own, self.stages[at].points) for at, own in each])

    def _move(self, kriging: Kriging, chosen: Tensor, near: Tensor) -> Move:
        kriging = replace(kriging, spreads=kriging.spreads * self.problem.spreads)
        return kriging.move(self.points[chosen], self.training[near], self.residuals[near], self.weights[near])

    def _likelihoods(self, move: Move | None, chosen: Tensor) -> Tensor:
        held, mean, log_shares = self.held, self.held.mean[:, chosen], self.held.log_shares[:, chosen]
        mean = move.of(mean, (log_shares.exp()[..., None] * mean).sum(0)) if move else mean
        return (log_predictive(self.problem, mean, held.variance[:, chosen], held.rows[chosen]) + log_shares).logsumexp(
            0
        )


def _stage(model: Model, rows: Rows, bends: Bends, kriging: Kriging) -> Neighbours:
    """A residual is a step of Fisher scoring. Unless it is y less a location, the usual information stands in for the
    row's own, or a rare label's would be vast.
    """
    problem, centres = model.problem, slice(model.family.leading)
    z = torch.cat([model.latent(own).centre for own in rows.chunks(rows_for(problem))])
    score = problem.score(z, rows)
    information = problem.information(z, rows, score)[:, centres, centres]
    if not model.family.located or rows.hides_responses:
        information = information.mean(0).expand_as(information)
    residuals = (torch.linalg.pinv(information, hermitian=True) @ score[:, centres, None])[..., 0]
    return Neighbours(kriging, bends, rows.x, residuals, rows.weight / rows.weight.median())


def _held(models: list[Model], each: list[Rows]) -> Held:
    """A fold with fewer members than the others is filled up with members of no share."""
    parts = [
        (at, model.latent(own))
        for at, (model, rows) in enumerate(zip(models, each, strict=True))
        for own in rows.chunks(rows_for(model.problem))
    ]
    most, found = max(len(latent.weights) for _, latent in parts), []
    for at, latent in parts:
        (members, rows, _), covariance = latent.mean.shape, total_covariance(latent)
        variance = latent._replace(covariance=covariance).row_covariance.diagonal(0, -2, -1).expand_as(latent.mean)
        seats = torch.arange(most)
        log_shares = latent.weights.log()[seats % members].masked_fill(seats >= members, -math.inf)
        found.append(
            (
                torch.full((1, rows), at),
                log_shares[:, None].expand(-1, rows),
                latent.mean[seats % members],
                variance[seats % members],
            )
        )
    fold, *rest = (torch.cat(own, 1) for own in zip(*found, strict=True))
    return Held(Rows.concatenate(each), fold[0], *rest)
