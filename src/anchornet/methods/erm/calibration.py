"""Calibration: one value, fitted to the members' held-out predictions, that says how to combine the members."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from anchornet import failures
from anchornet.methods.contract import Field
from anchornet.methods.erm.held_out import HeldOut
from anchornet.methods.inference import log_predictive
from anchornet.methods.neural.networks import Networks
from anchornet.methods.problem import COMPONENTS

IMPOSSIBLE = -1e4  # the log likelihood given to a row where it fails


@dataclass(frozen=True, eq=False)
class Calibration:
    shares: Tensor  # (members,): each member's weight in the mixture
    gates: Tensor  # (3, q): a factor on each component
    shifts: Tensor  # (members, q): added to z
    noise: Tensor  # (q,): a variance of each row's own spread parameters, which makes the tails heavier
    disagreement: Tensor  # (q, q): multiplies each member's difference from the mixture's mean

    def networks(self, trained: Networks) -> Networks:
        """The same weights, gated and shifted."""
        offsets = trained.offsets.clone()
        offsets[:, 0] += self.shifts
        return replace(trained, gates=trained.gates * self.gates.to(trained.gates), offsets=offsets)

    def field(self, mean: Tensor, loading: Tensor | None) -> Field:
        """From the moments of those networks."""
        centre = torch.tensordot(self.shares, mean.double(), 1)
        mean = centre + (mean - centre) @ self.disagreement
        return Field(self.shares, mean, torch.diag(self.noise)[None, None], loading)


@dataclass(frozen=True)
class Priors:
    """What holds each part of a calibration near "no change", in nats. Infinity leaves that part out."""

    # What a component must gain on held-out rows to be kept whole. Stopping on those rows flatters every one.
    price: float = 1.0
    optional_price: float = 4.0  # of b and W, where the user leaves them to the data
    shift: float = 4.0  # times its square: an sd of 0.35 in a log scale
    noise: float = 8.0  # times its variance: an sd of 0.25 in its sd
    share: float = 1.0  # times the square of a setting's log share
    gates: bool = True


class Calibrated(NamedTuple):
    calibration: Calibration
    mean: Tensor  # z at the held-out rows under it
    variance: Tensor


class _Search:
    """The penalised likelihood of the held-out rows, where each team predicts its rows as a mixture."""

    def __init__(self, held: HeldOut, priors: Priors) -> None:
        problem, self.held, self.priors = held.problem, held, priors
        settings = list(dict.fromkeys(member.setting for member in held.members))
        self.setting = torch.tensor([settings.index(member.setting) for member in held.members])
        self.seats = torch.nn.utils.rnn.pad_sequence([torch.tensor(own) for own in held.teams], True, -1)
        weight = held.rows.weight
        self.weight = weight[self.seats[:, 0]] / (weight[weight > 0].mean() if weight.any() else 1.0)
        components = held.components.shape[1]
        optional = priors.optional_price if problem.shrink else 0.0
        self.prices = torch.tensor([priors.price, optional, optional][:components])[:, None]
        self.sizes = [components * problem.q, len(settings) * problem.q, problem.q, len(settings)]
        # Where noise is slight, a location's gate is far stiffer than the rest, and L-BFGS would stall at its start.
        self.units = torch.ones(sum(self.sizes), dtype=torch.float64)
        self.units[: self.sizes[0]] = self._stiffness().flatten().clamp_min(1).sqrt()

    def run(self) -> Tensor:
        priors, units = self.priors, self.units.numpy()
        ranges = [
            (0.0, 1.0, 1.2) if priors.gates else (1.0, 1.0, 1.0),  # a little above 1, since stopping early shrinks too
            (-2.0, 0.0, 3.0) if priors.shift < np.inf else (0.0, 0.0, 0.0),
            (0.0, 0.1, 0.8) if priors.noise < np.inf else (0.0, 0.0, 0.0),
            (-5.0, 0.0, 5.0) if priors.share < np.inf else (0.0, 0.0, 0.0),
        ]
        low, start, high = np.repeat(ranges, self.sizes, axis=0).T * units
        options = {"maxfun": 40, "maxiter": 30, "ftol": 1e-6}
        bounds = optimize.Bounds(low, high)
        return torch.tensor(optimize.minimize(self._objective, start, jac=True, bounds=bounds, options=options).x)

    def unpack(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gates, each setting's shifts, the noise's sd, and each setting's log share."""
        problem = self.held.problem
        gates, shifts, noise, logits = (values / self.units).split(self.sizes)
        shifts = torch.where(problem.spreads, shifts.view(-1, problem.q), 0.0)
        return gates.view(-1, problem.q), shifts, torch.where(problem.spreads & problem.varies, noise, 0.0), logits

    def moments(self, gates: Tensor, shifts: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        held = self.held
        mean = held.mean + ((gates - 1)[:, None] * held.components).sum(1) + shifts[self.setting, None]
        return mean, held.variance + noise.square()

    @torch.enable_grad()
    def _objective(self, array: np.ndarray) -> tuple[float, np.ndarray]:
        values, held, priors = torch.tensor(array, requires_grad=True), self.held, self.priors
        gates, shifts, noise, logits = self.unpack(values)
        rows = log_predictive(held.problem, *self.moments(gates, shifts, noise), held.rows)
        rows = failures.finite(rows, "held-out likelihoods", IMPOSSIBLE)
        log_shares = torch.where(self.seats >= 0, logits[self.setting[self.seats]], IMPOSSIBLE).log_softmax(1)
        gain = (self.weight * (rows[self.seats] + log_shares[..., None]).logsumexp(1)).sum()
        squares = ((priors.shift, shifts), (priors.noise, noise), (priors.share, logits))
        penalty = (self.prices * gates).sum() + sum(size * own.square().sum() for size, own in squares if size < np.inf)
        loss = (penalty - gain) / (1 + self.weight.sum())
        return loss.item(), failures.finite(torch.autograd.grad(loss, values)[0], "gradients in calibration").numpy()

    @torch.enable_grad()
    def _stiffness(self) -> Tensor:
        """The mean squared score of each gate, (components, q), which estimates the curvature of the loss along it."""
        held = self.held
        z = held.mean.detach().requires_grad_()
        (score,) = torch.autograd.grad(log_predictive(held.problem, z, held.variance, held.rows).sum(), z)
        scores = (failures.finite(score, "scores")[:, None] * held.components).transpose(1, 2)[held.rows.weight > 0]
        return scores.square().sum(0) / max(len(scores), 1)


def by_likelihood(held: HeldOut, priors: Priors) -> Calibrated:
    search, q = _Search(held, priors), held.problem.q
    gates, shifts, noise, logits = search.unpack(search.run())
    calibration = Calibration(
        shares=(logits[search.setting] - search.setting.bincount()[search.setting].log()).softmax(0),
        gates=torch.cat([gates, gates.new_ones(len(COMPONENTS) - len(gates), q)]),
        shifts=(1 - gates[0]) * held.a_mean + shifts[search.setting],
        noise=noise.square(),
        disagreement=torch.eye(q, dtype=torch.float64),
    )
    return Calibrated(calibration, *search.moments(gates, shifts, noise))
