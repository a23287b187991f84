"""The anchored function and Adam as torch sees them, computed by `loops` and `head`."""

import itertools

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import LANES, ROWS
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.descent import MOMENTUM, SMOOTHING, Course, Loss, Stepper
from anchornet.methods.neural.fused import head, loops
from anchornet.methods.neural.parts import Habits, Modulation


def _zeros(*shape: int) -> np.ndarray:
    return torch.zeros(shape, dtype=torch.float32).numpy()  # torch aligns it to a cache line


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class FusedFunction:
    """`Anchored` for batches of one size. What a member's habits switch off must be off in its weights too."""

    def __init__(self, function: Anchored, habits: list[Habits], rows: int) -> None:
        network, sines = function.architecture.network, len(function.waved)
        ends = itertools.accumulate((block.size for block in function.blocks.values()), initial=0)
        starts = dict(zip(function.blocks, ends, strict=False))
        names = ["frequency", "phase", "stretch", "skip", *function.layers.names]
        height, width = _padded(rows, ROWS), network.widths[0]
        inputs, waves = _padded(function.fixed, ROWS), _padded(sines, LANES)
        outputs = _padded(function.layers.outputs, LANES)
        self.function, self.rows, self.waved = function, rows, np.array(function.waved, dtype=int)
        without_ramps = function.fixed - (len(function.bends.ramped) if function.bends else 0)
        self.views = loops.Views(
            fixed=np.array([function.fixed if own.ramps else without_ramps for own in habits]),
            waving=np.array([own.frequency > 0 and sines > 0 for own in habits]),
        )
        self.trunk = loops.Trunk(
            at=np.array([starts.get(name, 0) for name in names]),
            linear=len(function.seen),
            inputs=function.fixed,
            sines=sines,
            q=function.problem.q,
            outputs=function.layers.outputs,
            x=_zeros(height, inputs),
            repeated=_zeros(height, waves),
            scratch=_zeros(3, max(height, width, waves, inputs) * max(width, waves, outputs)),
        )
        shapes = (2, height, waves), (network.depth, 2, height, width), (height, outputs)
        self.kept = loops.Kept(*(_zeros(len(habits), *shape) for shape in shapes))
        q, units = function.problem.q, Modulation.WIDTH if function.has_w else 0
        placed, slopes = function.placed(torch.zeros((), dtype=torch.float32)), _padded(q * units, LANES)
        self.head = head.Head(
            at=np.array([starts.get(name, 0) for name in ("origin", "level", "hyper", "hyper_bias", "slopes")]),
            mixing=placed.mixing.numpy(),
            varies=placed.varies.numpy(),
            has_b=function.has_b,
            units=units,
            linear=_zeros(rows, len(function.linear)),
            deviation=_zeros(len(habits), rows, q),
            b_mean=_zeros(len(habits), 1, q),
            slopes=_zeros(len(habits), height, slopes),
            hidden=_zeros(len(habits), rows + 1, units),
            scratch=_zeros(inputs * slopes),
        )
        self._z = torch.zeros(len(habits), rows, q, dtype=torch.float32)

    def features(self, x: Tensor) -> Tensor:
        """What `load` takes: the trunk's fixed features, and then the inputs of the linear term."""
        return torch.cat([self.function.fixed_features(x), x[:, self.function.linear]], 1)

    def load(self, features: Tensor) -> None:
        values = features.numpy()
        self.trunk.x[: self.rows, : self.trunk.inputs] = values[:, : self.trunk.inputs]
        self.trunk.repeated[: self.rows, : len(self.waved)] = values[:, self.waved]
        self.head.linear[:] = values[:, self.trunk.inputs :]

    def refer(self, deviation: Tensor, b_mean: Tensor) -> None:
        self.head.deviation[:], self.head.b_mean[:] = deviation.numpy(), b_mean.numpy()

    def z(self, weights: np.ndarray, active: np.ndarray) -> Tensor:
        """At the loaded rows. That of a member that is not `active` is stale."""
        head.fill_z(weights, self.views, self.trunk, self.kept, self.head, active, self._z.numpy())
        return self._z.detach()

    def backward(self, weights: np.ndarray, active: np.ndarray, of_z: Tensor, gradient: Tensor) -> None:
        """Fill the gradient in the weights, from that in the last z."""
        arrays = of_z.contiguous().numpy(), gradient.numpy()
        head.fill_gradient(weights, self.views, self.trunk, self.kept, self.head, active, *arrays)


class FusedAdam(Stepper):
    """The course's `rates`, `decay` and `thinning` must have the shape of the weights. Only `active` members move."""

    def __init__(self, start: Tensor, loss: Loss, course: Course, active: Tensor) -> None:
        super().__init__(start, loss, course)
        assert course.decay is not None and course.thinning is not None
        moving = (self.weights.detach(), self.average, self.first, self.second)
        self.moments = loops.Moments(*(own.numpy() for own in (*moving, course.rates, course.decay, course.thinning)))
        self.active = active.numpy()

    def update(self, gradient: Tensor) -> None:
        now, clip = self.now.numpy(), self.course.clip
        if failed := loops.adam(gradient.numpy(), self.moments, self.active, now, MOMENTUM, SMOOTHING, clip):
            self.failed += failed
