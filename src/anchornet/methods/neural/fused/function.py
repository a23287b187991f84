"""The anchored function and Adam as torch sees them, computed by `loops` and `head`."""

import itertools
import threading
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import LANES, ROWS
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.descent import MOMENTUM, SMOOTHING, Course, Loss, Stepper
from anchornet.methods.neural.fused import head, loops
from anchornet.methods.neural.parts import Habits, Modulation
from anchornet.threads import side_by_side

BLOCK = 64  # rows at a time, whose activations stay in the cache
SHARED_FROM = 500  # rows, from which a member's forward pass is worth a thread


def _zeros(*shape: int) -> np.ndarray:
    """Aligned to a cache line."""
    size = int(np.prod(shape))
    flat = np.zeros(size + LANES, np.float32)
    start = -flat.ctypes.data % 64 // 4
    return flat[start : start + size].reshape(shape)


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _starts(function: Anchored, names: list[str]) -> np.ndarray:
    ends = itertools.accumulate((block.size for block in function.blocks.values()), initial=0)
    starts = dict(zip(function.blocks, ends, strict=False))
    return np.array([starts.get(name, 0) for name in names])


def _trunk(function: Anchored, rows: int, fixed: int, waving: bool) -> tuple[loops.Trunk, loops.Kept]:
    network, sines = function.architecture.network, len(function.waved)
    height, width = _padded(rows, ROWS), network.widths[0]
    inputs, waves = _padded(function.fixed, ROWS), _padded(sines, LANES)
    outputs = _padded(function.layers.outputs, LANES)
    trunk = loops.Trunk(
        at=_starts(function, ["frequency", "phase", "stretch", "skip", *function.layers.names]),
        linear=len(function.seen),
        inputs=function.fixed,
        fixed=fixed,
        waving=waving and sines > 0,
        q=function.problem.q,
        outputs=function.layers.outputs,
        waved=np.array(function.waved, dtype=int),
        x=_zeros(height, inputs),
        repeated=_zeros(height, waves),
        scratch=_zeros(3, max(height, width, waves, inputs) * max(width, waves, outputs)),
    )
    return trunk, loops.Kept(_zeros(2, height, waves), _zeros(network.depth, 2, height, width), _zeros(height, outputs))


def features(function: Anchored, x: Tensor) -> Tensor:
    """What the loops load: the trunk's fixed features, and then the inputs of the linear term."""
    x = x.float()
    return torch.cat([function.fixed_features(x), x[..., function.linear]], -1)


def trunk_outputs(function: Anchored, weights: Tensor, fixed_features: Tensor) -> Tensor:
    """`Anchored.trunk` for float32 weights. A row's result does not depend on the other rows."""
    loaded, views = fixed_features.contiguous().numpy(), function.weights(weights).views
    flat, order = weights.detach().contiguous().numpy(), np.arange(loaded.shape[-2])
    found = np.empty((len(weights), len(order), function.layers.outputs), np.float32)
    # What a member has switched off costs no time.
    fixed = ((views["stretch"][:, 0, : function.fixed] != 0) * torch.arange(1, function.fixed + 1)).amax(1).tolist()
    waving = [False] * len(weights)
    if function.sines:
        waving = torch.cat([views["frequency"], views["phase"]], 1).flatten(1).any(1).tolist()

    def fill(m: int) -> None:
        trunk, kept = _room(function, threading.get_ident())
        own = loaded[m] if loaded.ndim == 3 else loaded
        loops.evaluate(flat[m], own, order, trunk._replace(fixed=fixed[m], waving=waving[m]), kept, found[m])

    list((side_by_side if len(order) >= SHARED_FROM else map)(fill, range(len(weights))))
    return torch.from_numpy(found)


@lru_cache(32)
def _room(function: Anchored, thread: int) -> tuple[loops.Trunk, loops.Kept]:
    return _trunk(function, BLOCK, function.fixed, True)


class FusedMember:
    """`Anchored` for one member and batches of one size. What its habits switch off must be off in its weights too."""

    def __init__(self, function: Anchored, habits: Habits, rows: int) -> None:
        without_ramps = function.fixed - (len(function.bends.ramped) if function.bends else 0)
        fixed = function.fixed if habits.ramps else without_ramps
        self.trunk, self.kept = _trunk(function, rows, fixed, habits.frequency > 0)
        problem, units = function.problem, Modulation.WIDTH
        q, (height, inputs) = problem.q, self.trunk.x.shape
        placed, slopes = function.placed(torch.zeros((), dtype=torch.float32)), _padded(q * units, LANES)
        self.head = head.Head(
            at=_starts(function, ["origin", "level", "hyper", "hyper_bias", "slopes"]),
            own=placed.mixing.diagonal().contiguous().numpy(),
            first=placed.mixing[problem.p :, 0].contiguous().numpy(),
            varies=placed.varies.numpy(),
            has_b=function.has_b,
            linear=_zeros(rows, len(function.linear)),
            deviation=_zeros(rows, q),
            b_mean=_zeros(q),
            z=_zeros(rows, q),
            of_out=_zeros(rows, function.layers.outputs),
        )
        self.w = None
        if function.has_w:
            self.w = head.Modulating(_zeros(height, slopes), _zeros(rows + 1, units), _zeros(inputs * slopes))

    def z(self, weights: np.ndarray, loaded: np.ndarray) -> Tensor:
        """At these `features`, and at the deviations in `head`."""
        head.fill_z(weights, loaded, np.arange(len(loaded)), self.trunk, self.kept, self.head, self.w)
        return torch.from_numpy(self.head.z)

    def backward(self, weights: np.ndarray, of_z: np.ndarray, gradient: np.ndarray) -> None:
        """Fill the gradient in the weights, from that in the last z."""
        self.head.z[:] = of_z
        head.fill_gradient(weights, self.trunk, self.kept, self.head, self.w, gradient)


class FusedAdam(Stepper):
    """The course's `rates`, `decay` and `thinning` must have the shape of the weights. Only `active` members move."""

    def __init__(self, start: Tensor, loss: Loss, course: Course, active: Tensor) -> None:
        super().__init__(start, loss, course)
        assert course.decay is not None and course.thinning is not None
        moving = (self.weights.detach(), self.average, self.first, self.second)
        arrays = [own.numpy() for own in (*moving, course.rates, course.decay, course.thinning)]
        each = zip(*arrays, strict=True)
        self.moments = [loops.Moments._make([*own, MOMENTUM, SMOOTHING, course.clip]) for own in each]
        self._active = active.numpy()

    @property
    def active(self) -> list[int]:
        return np.flatnonzero(self._active).tolist()

    def update(self, gradient: Tensor) -> None:
        found, now = gradient.numpy(), self.now.numpy()
        self.failed += sum(loops.take_step(found[m], self.moments[m], now) for m in self.active)
