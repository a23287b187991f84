"""One member's gradient and Adam's step as torch sees them, computed by the compiled loops."""

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import LANES
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.fused import head, loops
from anchornet.model.predictors.neural.fused.function import aligned_zeros, room_for, rounded_up, starts_of
from anchornet.model.predictors.neural.parts import Hyperparameters, Modulation
from anchornet.training.methods.neural.descent import (
    ITERATIONS,
    MOMENTUM,
    MUON_STEP,
    POLYNOMIAL,
    SMOOTHING,
    Loss,
    Schedule,
    Stepper,
)


def features(function: Anchored, x: Tensor) -> Tensor:
    """What the loops load: the trunk's fixed features, and then the inputs of the linear term."""
    x = x.float()
    return torch.cat([function.fixed_features(x), x[..., function.linear]], -1)


class FusedMember:
    """`Anchored` for one member and batches of one size. Its weights must be off where its hyperparameters are."""

    def __init__(self, function: Anchored, hyperparameters: Hyperparameters, rows: int) -> None:
        self.trunk, self.kept = room_for(
            function, rows, function.fixed_for(hyperparameters), hyperparameters.frequency > 0
        )
        problem, units = function.problem, Modulation.WIDTH
        q, (height, inputs) = problem.q, self.trunk.x.shape
        placed, slopes = function.placed(torch.zeros((), dtype=torch.float32)), rounded_up(q * units, LANES)
        self.head = head.Head(
            at=starts_of(function, ["origin", "level", "hyper", "hyper_bias", "slopes"]),
            own=placed.mixing.diagonal().contiguous().numpy(),
            first=placed.mixing[problem.p :, 0].contiguous().numpy(),
            varies=placed.varies.numpy(),
            has_b=function.has_b,
            linear=aligned_zeros(rows, len(function.linear)),
            deviation=aligned_zeros(rows, q),
            b_mean=aligned_zeros(q),
            z=aligned_zeros(rows, q),
            of_out=aligned_zeros(rows, function.layers.outputs),
        )
        self.w = None
        if function.has_w:
            self.w = head.Modulating(
                aligned_zeros(height, slopes), aligned_zeros(rows + 1, units), aligned_zeros(inputs * slopes)
            )

    def z(self, weights: np.ndarray, loaded: np.ndarray) -> Tensor:
        """At these `features`, and at the deviations in `head`."""
        head.fill_z(weights, loaded, np.arange(len(loaded)), self.trunk, self.kept, self.head, self.w)
        return torch.from_numpy(self.head.z)

    def backward(self, weights: np.ndarray, of_z: np.ndarray, gradient: np.ndarray) -> None:
        """Fill the gradient in the weights, from that in the last z."""
        self.head.z[:] = of_z
        head.fill_gradient(weights, self.trunk, self.kept, self.head, self.w, gradient)


class FusedAdam(Stepper):
    """The schedule's `rates`, `decay` and `thinning` must have the shape of the weights. Only `active` members move."""

    def __init__(self, start: Tensor, loss: Loss, schedule: Schedule, active: Tensor) -> None:
        super().__init__(start, loss, schedule)
        assert schedule.decay is not None and schedule.thinning is not None
        moving = (self.weights.detach(), self.average, self.first, self.second)
        arrays = [own.numpy() for own in (*moving, schedule.rates, schedule.decay, schedule.thinning)]
        matrices = np.zeros((len(start), 0, 3), np.int64) if schedule.matrices is None else schedule.matrices.numpy()
        largest = int(((matrices[..., 1:].max(-1) + LANES) * matrices[..., 2]).max(initial=0))
        constants, muon = (MOMENTUM, SMOOTHING, schedule.clip), (*POLYNOMIAL, MUON_STEP, ITERATIONS)
        self.moments = [
            loops.Moments._make([*own, *constants, places[places[:, 1] > 0], muon, aligned_zeros(4, largest)])
            for *own, places in zip(*arrays, matrices, strict=True)
        ]
        self._active = active.numpy()

    @property
    def active(self) -> list[int]:
        return np.flatnonzero(self._active).tolist()

    def update(self, gradient: Tensor) -> None:
        found, now = gradient.numpy(), self.now.numpy()
        self.failed += sum(loops.take_step(found[m], self.moments[m], now) for m in self.active)
