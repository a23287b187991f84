"""The trunk and Adam as torch sees them, computed by `loops`."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import LANES, ROWS
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.descent import MOMENTUM, SMOOTHING, Course, Loss, Stepper
from anchornet.methods.neural.fused import loops
from anchornet.methods.neural.parts import Habits


def _zeros(*shape: int) -> np.ndarray:
    return torch.zeros(shape, dtype=torch.float32).numpy()  # torch aligns it to a cache line


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class FusedTrunk:
    """`Anchored.trunk` for batches of one size. What a member's habits switch off must be off in its weights too."""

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
        self.kept = [
            loops.Kept(_zeros(2, height, waves), _zeros(network.depth, 2, height, width), _zeros(height, outputs))
            for _ in habits
        ]

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        self.load(self.function.fixed_features(x))
        return _Differentiable.apply(weights, self)

    def load(self, features: Tensor) -> None:
        values = features.numpy()
        self.trunk.x[: self.rows, : self.trunk.inputs] = values
        self.trunk.repeated[: self.rows, : len(self.waved)] = values[:, self.waved]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, fused: FusedTrunk) -> Tensor:
        context.weights, context.fused = weights.detach().numpy(), fused
        for flat, fixed, waving, kept in zip(context.weights, *fused.views, fused.kept, strict=True):
            loops.forward(flat, fixed, waving, fused.trunk, kept)
        return torch.from_numpy(np.stack([kept.out[: fused.rows, : fused.trunk.outputs] for kept in fused.kept]))

    @staticmethod
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        fused, gradient = context.fused, np.zeros(context.weights.shape, np.float32)
        for m, own in enumerate(of_out.contiguous().numpy()):
            fixed, waving = fused.views.fixed[m], fused.views.waving[m]
            loops.backward(context.weights[m], fixed, waving, fused.trunk, fused.kept[m], own, gradient[m])
        return torch.from_numpy(gradient), None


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
