"""Calibration: one value, fitted to the members' held-out predictions, that says how to combine the members."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet import failures
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.spec.spec import COMPONENTS
from anchornet.threads import quiet_blas, side_by_side
from anchornet.training.methods.erm.held_out import HeldOut
from anchornet.training.methods.erm.nodes import log_predictive

IMPOSSIBLE = -1e4  # the log likelihood given to a row where it fails


class Range(NamedTuple):
    low: float
    start: float
    high: float


GATE = Range(0.0, 1.0, 1.2)  # a little above 1, since stopping early shrinks too
SHIFT = Range(-2.0, 0.0, 3.0)  # of a log spread: a member is more often too sure than too doubtful
LOG_SHARE = Range(-5.0, 0.0, 5.0)  # wide enough to leave one configuration alone in the mixture
# Penalties in nats, which matter only on a few held-out rows.
SHIFT_PENALTY = 4.0  # times its square: a prior sd of 0.35
SHARE_PENALTY = 1.0  # times the square of a log share: a prior sd of 0.7
# What b or W must gain to be kept whole in one parameter, where the user leaves them to the data. The members were
# stopped on the same rows, which flatters a component that is only noise.
PRICE = 4.0
PART_ROWS = 700  # of each member, that a thread scores at a time. With fewer, Python would take most of the time
SEARCH = {"maxfun": 40, "maxiter": 30}  # the loss is smooth in a dozen numbers, and is flat by then


class Calibrated(NamedTuple):
    calibration: Calibration
    mean: Tensor  # z at the held-out rows under it


class _Search:
    """The penalised likelihood of the held-out rows, where each fold predicts its rows as a mixture."""

    def __init__(self, held: HeldOut) -> None:
        problem, self.held = held.problem, held
        configurations = list(dict.fromkeys(member.configuration for member in held.members))
        self.configuration = torch.tensor([configurations.index(member.configuration) for member in held.members])
        seats = [torch.tensor(replicate) for replicate in held.replicates]
        self.seats = torch.nn.utils.rnn.pad_sequence(seats, batch_first=True, padding_value=-1)
        weight = held.rows.weight
        self.weight = weight[self.seats[:, 0]] / (weight[weight > 0].mean() if weight.any() else 1.0)
        count = max(weight.shape[1], 1)
        step = math.ceil(count / math.ceil(count / PART_ROWS))
        self.parts = [slice(start, start + step) for start in range(0, count, step)]
        self.sizes = [held.components.shape[1] * problem.q, len(configurations) * problem.q, len(configurations)]
        # Where noise is slight, a location's gate is far stiffer than the rest, and L-BFGS would stall at its start.
        self.units = torch.ones(sum(self.sizes), dtype=torch.float64)
        self.units[: self.sizes[0]] = self._stiffness().flatten().clamp_min(1).sqrt()

    @quiet_blas()
    def run(self, tolerance: float) -> Tensor:
        low, start, high = np.repeat([GATE, SHIFT, LOG_SHARE], self.sizes, axis=0).T * self.units.numpy()
        found = scipy.optimize.minimize(
            self._objective,
            start,
            jac=True,
            bounds=scipy.optimize.Bounds(low, high),
            options=SEARCH | {"ftol": tolerance},
        )
        return torch.tensor(found.x)

    def unpack(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gates, each configuration's shifts, and each configuration's log share."""
        problem = self.held.problem
        gates, shifts, logits = (values / self.units).split(self.sizes)
        shifts = torch.where(problem.spreads, shifts.view(-1, problem.q), 0.0)
        if problem.family.mean_follows_spread:  # one configuration, widened to catch a few far rows, would decide it
            shifts = shifts.mean(0).expand_as(shifts)
        return gates.view(-1, problem.q), shifts, logits

    def moved(self, gates: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """z at the held-out rows, and each member's whole shift."""
        held = self.held
        gated = held.mean + ((gates - 1)[:, None] * held.components).sum(1)
        own = shifts[self.configuration, None] + held.rates.shifts(gated, held.variance, held.rows)
        return gated + own, own[:, 0]

    @torch.enable_grad()
    def _objective(self, array: np.ndarray) -> tuple[float, np.ndarray]:
        values, held = torch.tensor(array, requires_grad=True), self.held
        gates, shifts, logits = self.unpack(values)
        z = self.moved(gates, shifts)[0]
        log_shares = torch.where(self.seats >= 0, logits[self.configuration[self.seats]], IMPOSSIBLE).log_softmax(1)
        penalty = SHIFT_PENALTY * shifts.square().sum() + SHARE_PENALTY * logits.square().sum()
        if held.problem.shrink:
            penalty = penalty + PRICE * gates[1:].sum()
        gains, of_z, of_shares = zip(*side_by_side(partial(self._gain, z, log_shares), self.parts), strict=True)
        # One number with the gain's gradient. Given the slopes themselves, autograd would import SymPy.
        tangent = (z * torch.cat(of_z, 1)).sum() + (log_shares * torch.stack(of_shares).sum(0)).sum()
        (gradient,) = torch.autograd.grad(penalty - tangent, values)
        gradient, size = failures.finite(gradient, "gradients in calibration"), 1 + self.weight.sum().item()
        return (penalty.item() - sum(gains)) / size, gradient.numpy() / size

    def _gain(self, z: Tensor, log_shares: Tensor, part: slice) -> tuple[float, Tensor, Tensor]:
        """The log likelihood of a part of each fold's rows, and its slopes in their z and in the log shares."""
        held, (z, log_shares) = self.held, (own.detach().requires_grad_() for own in (z[:, part], log_shares))
        rows = log_predictive(held.problem, z, held.variance[:, part], held.rows[:, part])
        rows = failures.finite(rows, "held-out likelihoods", IMPOSSIBLE)
        gain = (self.weight[:, part] * (rows[self.seats] + log_shares[..., None]).logsumexp(1)).sum()
        of_z, of_shares = torch.autograd.grad(gain, (z, log_shares))
        return gain.item(), of_z, of_shares

    @torch.enable_grad()
    def _stiffness(self) -> Tensor:
        """The mean squared score of each gate, (components, q), which estimates the curvature of the loss along it."""
        held = self.held
        z = held.mean.detach().requires_grad_()
        (score,) = torch.autograd.grad(log_predictive(held.problem, z, held.variance, held.rows).sum(), z)
        scores = (failures.finite(score, "scores")[:, None] * held.components).transpose(1, 2)[held.rows.weight > 0]
        return scores.square().sum(0) / max(len(scores), 1)


def by_likelihood(held: HeldOut, tolerance: float = 1e-6) -> Calibrated:
    """The search ends once a step gains less than `tolerance` nats a row."""
    search, q = _Search(held), held.problem.q
    gates, shifts, logits = search.unpack(search.run(tolerance))
    mean, own_shifts = search.moved(gates, shifts)
    calibration = Calibration(
        shares=(logits[search.configuration] - search.configuration.bincount()[search.configuration].log()).softmax(0),
        gates=torch.cat([gates, gates.new_ones(len(COMPONENTS) - len(gates), q)]),
        shifts=(1 - gates[0]) * held.a_mean + own_shifts,
        disagreement=torch.eye(q, dtype=torch.float64),
    )
    return Calibrated(calibration, mean)
