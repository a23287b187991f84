"""Hamiltonian Monte Carlo for a batch of chains. It knows only a log density."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet import failures
from anchornet.runtime import GOLDEN, Runtime

DIVERGENCE = 1_000.0  # of the energy error
MASS_WINDOWS = (0.1, 0.2, 0.4, 0.8)  # the shares of the warm-up at which the masses are set again
LENGTH = 2.5  # of the longest trajectory, in posterior sds

LogDensity = Callable[[Tensor], Tensor]


class State(NamedTuple):
    position: Tensor  # (chains, size)
    value: Tensor
    gradient: Tensor

    @classmethod
    def at(cls, log_density: LogDensity, position: Tensor) -> "State":
        with torch.enable_grad():
            position = position.detach().requires_grad_()
            value = log_density(position)
            return cls(position.detach(), value.detach(), torch.autograd.grad(value.sum(), position)[0])


class Chains(NamedTuple):
    draws: Tensor  # (chains, draws, size)
    divergent: Tensor  # (chains, draws)
    acceptance: Tensor


def leapfrog(
    log_density: LogDensity, point: State, momentum: Tensor, step: Tensor, count: Tensor
) -> tuple[State, Tensor]:
    """Each chain takes its own `count` of steps. `step` is (chains, size): the step size times each coordinate's sd."""
    fewest = int(count.min())
    for index in range(int(count.max())):
        size = step if index < fewest else torch.where((index < count)[:, None], step, 0.0)
        momentum = torch.addcmul(momentum, size, point.gradient, value=0.5)
        point = State.at(log_density, torch.addcmul(point.position, size, momentum))
        momentum = torch.addcmul(momentum, size, point.gradient, value=0.5)
    return point, momentum


class StepSize:
    """Dual averaging towards a target acceptance rate (Hoffman and Gelman 2014)."""

    def __init__(self, start: Tensor, target: float) -> None:
        self.centre, self.target, self.count = start.log() + 1, target, 0
        self.error, self.current, self.settled = torch.zeros_like(start), start, start

    def update(self, acceptance: Tensor) -> None:
        self.count += 1
        self.error += (self.target - acceptance - self.error) / (self.count + 10)
        self.current = (self.centre - math.sqrt(self.count) / 0.1 * self.error).exp()
        self.settled = self.settled.log().lerp(self.current.log(), self.count**-0.75).exp()


def sample(
    log_density: LogDensity,
    start: Tensor,
    randoms: Sequence[torch.Generator],
    warmup: int,
    draws: int,
    max_steps: int,
    target: float,
    runtime: Runtime,
) -> Chains:
    """Each chain has its own generator, step size and masses, so it does not depend on the chains beside it."""
    point, scale = State.at(log_density, start), torch.ones_like(start)
    tuner, reach = StepSize(start.new_full((len(start),), 0.01), target), torch.ones_like(start[:, 0])
    resets, window, kept = {int(share * warmup) for share in MASS_WINDOWS}, [], []
    with runtime.bar(warmup + draws, "sampling") as bar:
        for index in range(warmup + draws):
            noise = torch.stack([torch.randn(start.shape[1] + 2, generator=r, dtype=start.dtype) for r in randoms])
            momentum, (threshold, wobble) = noise[:, 2:].to(start), torch.special.ndtr(noise[:, :2]).T.to(start)
            size = tuner.current if index < warmup else tuner.settled * (0.8 + 0.3 * wobble)
            # Lengths are jittered against resonance, by one sequence so that no chain waits long for another.
            jitter = 0.25 + 0.75 * (index * GOLDEN % 1)
            limit = max_steps if index >= warmup else max(max_steps // 2, 1)
            count = (jitter * (LENGTH * reach / size).clamp_max(limit)).ceil()
            proposal, final = leapfrog(log_density, point, momentum, size[:, None] * scale, count)
            kinetic = (final.double().square() - momentum.double().square()).sum(1) / 2
            error = point.value - proposal.value + kinetic
            error = torch.where(error.isfinite(), error, math.inf)  # a divergence, which the result counts
            acceptance = (-error).clamp_max(0).exp().to(start)
            accepted = threshold < acceptance
            point = State(
                *(
                    torch.where(accepted.view(-1, *[1] * (new.ndim - 1)), new, old)
                    for new, old in zip(proposal, point, strict=True)
                )
            )
            if index >= warmup:
                kept.append((point.position.cpu(), error.cpu() > DIVERGENCE, acceptance.cpu()))
            else:
                tuner.update(acceptance)
                window.append(point)
            if index in resets and len(window) >= 10:
                (scale, reach), before = _scale(window[len(window) // 4 :]), scale
                tuner, window = StepSize(tuner.settled * (before / scale).amax(1).clamp(0.5, 5), target), []
            bar.update()
    return Chains(*(torch.stack(item, 1) for item in zip(*kept, strict=True)))


def _scale(window: list[State]) -> tuple[Tensor, Tensor]:
    """sqrt(sd of the position / sd of the gradient), which for a normal is its sd however few the draws.

    Correlated coordinates spread much further than that. The second result says how many times, for each chain.
    """
    positions, _, gradients = (torch.stack(item) for item in zip(*window, strict=True))
    spread = positions.std(0) + 1e-6
    scale = failures.finite((spread / (gradients.std(0) + 1e-6)).sqrt(), "masses of the sampler", 1.0).clamp(1e-5, 10)
    return scale, (spread / scale).quantile(0.9, dim=1).clamp_min(1)
