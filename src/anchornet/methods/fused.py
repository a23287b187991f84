"""Training the default network on the CPU through `loops`, which removes torch's cost per operation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods import loops
from anchornet.methods.descent import MOMENTUM, SMOOTHING, Descent
from anchornet.methods.model import Model


class Trunk:
    """`Model.trunk` for batches of one size. Members that are not `waving` must have their sines switched off."""

    def __init__(self, model: Model, waving: list[bool], rows: int) -> None:
        def zeros(*shape: int) -> np.ndarray:
            return torch.zeros(shape, dtype=torch.float32).numpy()  # torch aligns it to a cache line

        def padded(count: int, multiple: int) -> int:
            return -(-count // multiple) * multiple

        sizes = np.cumsum([0, *(block.rows * block.columns for block in model.blocks.values())])
        starts, network, q = dict(zip(model.blocks, sizes, strict=False)), model.network, model.problem.q
        names = ["frequency", "phase", "stretch", "skip", *(f"layer{index}" for index in range(network.depth + 1))]
        self.model, self.rows, self.outputs = model, rows, q * (1 + model.has_b)
        height, width, count = padded(rows, loops.ROWS), network.widths[0], padded(len(model.waved), loops.LANES)
        self.x, self.repeated = zeros(height, padded(len(model.seen), loops.ROWS)), zeros(height, count)
        self.out = zeros(len(waving), height, padded(self.outputs, loops.LANES))
        self.seen, self.waved = np.array(model.seen, dtype=int), np.array(model.waved, dtype=int)
        self.arguments: Any = (
            np.array([starts.get(name, 0) for name in names]),
            np.array([len(model.seen), len(model.waved), q, self.outputs]),
            np.array(waving) & bool(model.waved),
            self.x,
            self.repeated,
            zeros(len(waving), 2, height, count),
            zeros(len(waving), network.depth, 2, height, width),
            zeros(3, max(height, width, count, self.x.shape[1]) * max(width, count, self.out.shape[2])),
        )

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        self._load(x)
        return _Function.apply(weights, self)

    def normal_gradient(
        self, weights: Tensor, batch: Batch, shares: Tensor, tempering: Tensor, active: Tensor
    ) -> Tensor:
        """That of `Run.loss`, for the `active` members, without autograd."""
        assert batch.y is not None
        self._load(batch.x)
        problem, gradient = self.model.problem, np.zeros(weights.shape, np.float32)
        y = batch.y if batch.offset is None else batch.y - batch.offset
        scaling = np.array([problem.origin, problem.unit, problem.varies.numpy() * self.model.has_a])
        floor = (getattr(problem.family, "resolution", 0.0) / 2) ** 2
        rest = (y.numpy(), scaling, floor, shares.numpy(), tempering.numpy().ravel(), active.numpy(), gradient)
        loops.normal_gradient(weights.detach().numpy(), *self.arguments, self.out, *rest)
        return torch.from_numpy(gradient)

    def _load(self, x: Tensor) -> None:
        values = x.numpy()
        self.x[: self.rows, : len(self.seen)] = values[:, self.seen]
        self.repeated[: self.rows, : len(self.waved)] = values[:, self.waved]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, trunk: Trunk) -> Tensor:
        context.weights, context.trunk = weights.detach().numpy(), trunk
        loops.forward(context.weights, *trunk.arguments, trunk.out)
        return torch.from_numpy(trunk.out[:, : trunk.rows, : trunk.outputs].copy())

    @staticmethod
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        gradient = np.zeros(context.weights.shape, np.float32)
        loops.backward(context.weights, *context.trunk.arguments, of_out.contiguous().numpy(), gradient)
        return torch.from_numpy(gradient), None


class FusedAdam(Descent):
    """`rates` and `decay` must have the shape of the weights."""

    def update(self, gradient: Tensor) -> None:
        tensors: Any = (gradient, self.weights.detach(), self.average, self.first, self.second, self.rates, self.decay)
        arguments: Any = (*(tensor.numpy() for tensor in tensors), self.now.numpy(), MOMENTUM, SMOOTHING, self.clip)
        loops.adam(*arguments)
