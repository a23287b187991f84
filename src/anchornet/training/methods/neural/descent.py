"""Stochastic descent on a batch of independent members. On a GPU each step is captured as one graph."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.runtime import generator

OPTIMIZERS = ("adam", "muon", "sgd")
MOMENTUM, SMOOTHING = 0.9, 0.99
WARM_UP = 30  # steps, or a twentieth of a shorter run
LAST_RATE = 0.02  # of the peak, where the cosine schedule ends
AVERAGED = 12  # the running average of the weights spans about this fraction of the steps so far
# Added to a squared gradient. It keeps the averages clear of denormal numbers, which are a hundred times slower.
FLOOR = 1e-18
# Muon (Jordan et al. 2024) takes a matrix's momentum towards the nearest orthogonal one, by iterations of this odd
# polynomial. More than three gain nothing here. The step then gets about the root mean square that Adam's have.
POLYNOMIAL, ITERATIONS, MUON_STEP = (3.4445, -4.775, 2.0315), 3, 0.3

Loss = Callable[[Tensor, Rows, torch.Generator], Tensor]  # of the weights, summed over members


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to descend. `rates`, `decay` and `thinning` broadcast against the weights."""

    steps: int
    rates: Tensor
    decay: Tensor | None = None
    thinning: Tensor | None = None  # how far a step at the peak rate moves a weight towards zero, and no further
    optimizer: str = "adam"
    # (members, matrices, 3), for Muon: a start, its rows that have a gradient (none under Adam), and its columns.
    matrices: Tensor | None = None
    clip: float = math.inf  # the longest that a member's gradient may be
    seed: int = 0  # of the noise that the loss draws
    capturable: bool = False  # whether the loss reads nothing back to the host

    def factors(self) -> Tensor:
        """For each step: the factor on the direction, that on the decay, and the new weights' share of the average."""
        count = torch.arange(1.0, self.steps + 1)
        warm = (count / min(WARM_UP, 1 + self.steps // 20)).clamp_max(1)
        size = warm * ((1 + LAST_RATE) / 2 + (1 - LAST_RATE) / 2 * torch.cos(math.pi * count / self.steps))
        unbiased = (1 - SMOOTHING**count).sqrt() / (1 - MOMENTUM**count) if self.optimizer != "sgd" else 1.0
        blend = (AVERAGED / (count + AVERAGED - 1)).clamp(min(1, AVERAGED / self.steps), 1)
        return torch.stack([-size * unbiased, -size, blend], 1)


class Stepper:
    """Adam, Muon or momentum, with a cosine schedule, decoupled weight decay and a running average of the weights."""

    def __init__(self, start: Tensor, loss: Loss, schedule: Schedule) -> None:
        self.loss, self.schedule = loss, schedule
        self.weights, self.average = start.clone().requires_grad_(), start.clone()
        self.first, self.second = torch.zeros_like(start), torch.zeros_like(start)
        self.failed = start.new_zeros((), dtype=torch.int64)  # gradients with an entry that was not finite
        self.random = generator(schedule.seed, device=start.device if start.is_cuda else "cpu")
        self.factors = schedule.factors().to(start)
        self.now = self.factors[0].clone()
        self.matrices = []  # each one's place among the weights, its columns, and the length of each member's step
        for first, rows, columns in () if schedule.matrices is None else schedule.matrices.permute(1, 2, 0):
            place = slice(int(first[0]), int(first[0] + rows.max() * columns[0]))
            self.matrices.append((place, int(columns[0]), MUON_STEP * (rows * columns).to(start).sqrt()[:, None]))
        self.captured: tuple[torch.cuda.CUDAGraph, Rows] | None = None

    def feed(self, source: Source) -> Source:
        """The rows in the form that `step` takes."""
        return source

    def run(self, first: int, count: int, take: Callable[[int], Rows]) -> Iterator[int]:
        """So many steps from the `first` on. take(n) gives the next n batches as one. Yields counts of steps."""
        for index in range(first, first + count):
            self.step(index, take(1))
            yield 1

    def step(self, index: int, batch: Rows) -> None:
        self.now.copy_(self.factors[index])
        if not self.weights.is_cuda:
            return self.advance(batch)
        if not self.schedule.capturable:
            return self.advance(batch.to(self.weights.device))
        with torch.cuda.device(self.weights.device):  # streams and graphs belong to the current device
            if self.captured is None:
                self.captured = self._capture(batch.to(self.weights.device).apply(torch.clone))
            graph, slots = self.captured
            for name, slot in slots.fields().items():
                slot.copy_(getattr(batch, name))
            return graph.replay()

    def advance(self, batch: Rows) -> None:
        gradient = self.gradient(batch)
        with torch.no_grad():
            self.update(gradient)

    def gradient(self, batch: Rows) -> Tensor:
        with torch.enable_grad():
            return torch.autograd.grad(self.loss(self.weights, batch, self.random), self.weights)[0]

    def update(self, gradient: Tensor) -> None:
        (size, shrink, blend), schedule = self.now, self.schedule
        self.failed += (~gradient.sum(1).isfinite()).sum()
        gradient.nan_to_num_(0.0, 0.0, 0.0)  # counted above, on the device, since a captured step cannot branch
        if math.isfinite(schedule.clip):
            gradient.div_(gradient.norm(dim=1, keepdim=True).div_(schedule.clip).clamp_min_(1))
        self.first.lerp_(gradient, 1 - MOMENTUM)
        direction = self.first * size
        ahead = gradient.lerp(self.first, MOMENTUM) if self.matrices else gradient  # only Muon reads it
        if schedule.optimizer != "sgd":
            self.second.lerp_(gradient.square_().add_(FLOOR), 1 - SMOOTHING)
            direction.mul_(self.second.rsqrt())
        for place, columns, length in self.matrices:
            step = shrink * length * _orthogonalised(ahead[:, place].unflatten(1, (-1, columns))).flatten(1)
            direction[:, place] = step.where(length > 0, direction[:, place])
        self.weights.addcmul_(direction, schedule.rates)
        if schedule.decay is not None:
            self.weights.addcmul_(self.weights * schedule.decay, shrink)
        if schedule.thinning is not None:
            reach = schedule.thinning * shrink  # negative
            self.weights.sub_(self.weights.clamp(reach, -reach))
        self.average.lerp_(self.weights, blend)

    def _capture(self, slots: Rows) -> tuple[torch.cuda.CUDAGraph, Rows]:
        before = {name: value.clone() for name, value in self.state().items()}
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):  # lazy set-up must happen before the capture
                self.advance(slots)
        torch.cuda.current_stream().wait_stream(side)
        self.restore(before)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self.random)
        with torch.cuda.graph(graph, stream=side):
            self.advance(slots)
        return graph, slots

    def state(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self, name).detach() for name in ("weights", "average", "first", "second", "failed")}
        return {**tensors, "random": self.random.get_state()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, value in self.state().items():
            value.copy_(state[name])
        self.random.set_state(state["random"])


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Roughly, and each of length 1."""

    def unit(own: Tensor) -> Tensor:
        return own * (own.square().sum((1, 2), keepdim=True) + FLOOR).rsqrt()

    (linear, cubic, quintic), matrices = POLYNOMIAL, unit(matrices)
    for _ in range(ITERATIONS):
        gram = matrices.mT @ matrices
        matrices = torch.baddbmm(
            matrices, matrices, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), beta=linear
        )
    return unit(matrices)
