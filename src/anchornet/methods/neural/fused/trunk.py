"""The trunk and Adam as torch sees them, computed by `loops`."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import LANES, ROWS
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.descent import MOMENTUM, SMOOTHING, Stepper
from anchornet.methods.neural.fused import loops


def _zeros(*shape: int) -> np.ndarray:
    return torch.zeros(shape, dtype=torch.float32).numpy()  # torch aligns it to a cache line


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class FusedTrunk:
    """`Anchored.trunk` for batches of one size. Members that are not `waving` must have their sines switched off."""

    def __init__(self, function: Anchored, waving: list[bool], rows: int) -> None:
        network, sines = function.architecture.network, len(function.waved)
        ends = itertools.accumulate((block.size for block in function.blocks.values()), initial=0)
        starts = dict(zip(function.blocks, ends, strict=False))
        names = ["frequency", "phase", "stretch", "skip", *function.layers.names]
        height, width = _padded(rows, ROWS), network.widths[0]
        inputs, waves = _padded(len(function.seen), ROWS), _padded(sines, LANES)
        outputs = _padded(function.layers.outputs, LANES)
        self.rows, self.waving = rows, np.array(waving) & (sines > 0)
        self.seen, self.waved = np.array(function.seen, dtype=int), np.array(function.waved, dtype=int)
        self.trunk = loops.Trunk(
            at=np.array([starts.get(name, 0) for name in names]),
            inputs=len(function.seen),
            sines=sines,
            q=function.problem.q,
            outputs=function.layers.outputs,
            x=_zeros(height, inputs),
            repeated=_zeros(height, waves),
            scratch=_zeros(3, max(height, width, waves, inputs) * max(width, waves, outputs)),
        )
        self.kept = [
            loops.Kept(_zeros(2, height, waves), _zeros(network.depth, 2, height, width), _zeros(height, outputs))
            for _ in waving
        ]

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        self.load(x)
        return _Differentiable.apply(weights, self)

    def load(self, x: Tensor) -> None:
        values = x.numpy()
        self.trunk.x[: self.rows, : len(self.seen)] = values[:, self.seen]
        self.trunk.repeated[: self.rows, : len(self.waved)] = values[:, self.waved]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, fused: FusedTrunk) -> Tensor:
        context.weights, context.fused = weights.detach().numpy(), fused
        for flat, waving, kept in zip(context.weights, fused.waving, fused.kept, strict=True):
            loops.forward(flat, waving, fused.trunk, kept)
        return torch.from_numpy(np.stack([kept.out[: fused.rows, : fused.trunk.outputs] for kept in fused.kept]))

    @staticmethod
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        fused, gradient = context.fused, np.zeros(context.weights.shape, np.float32)
        for m, own in enumerate(of_out.contiguous().numpy()):
            loops.backward(context.weights[m], fused.waving[m], fused.trunk, fused.kept[m], own, gradient[m])
        return torch.from_numpy(gradient), None


class FusedAdam(Stepper):
    """The course's `rates` and `decay` must have the shape of the weights."""

    def update(self, gradient: Tensor) -> None:
        assert self.course.decay is not None
        tensors = (self.weights.detach(), self.average, self.first, self.second, self.course.rates, self.course.decay)
        state = loops.Moments(*(tensor.numpy() for tensor in tensors))
        if failed := loops.adam(gradient.numpy(), state, self.now.numpy(), MOMENTUM, SMOOTHING, self.course.clip):
            self.failed += failed
