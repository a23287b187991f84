"""The anchored function's trunk as torch sees it, computed by `loops` and `head`."""

import threading
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import LANES, ROWS
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.fused import loops
from anchornet.threads import side_by_side

BLOCK = 64  # rows at a time, whose activations stay in the cache
SHARED_FROM = 500  # rows, from which a member's forward pass is worth a thread


def aligned_zeros(*shape: int) -> np.ndarray:
    """Aligned to a cache line."""
    size = int(np.prod(shape))
    flat = np.zeros(size + LANES, np.float32)
    start = -flat.ctypes.data % 64 // 4
    return flat[start : start + size].reshape(shape)


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def starts_of(function: Anchored, names: list[str]) -> np.ndarray:
    return np.array([function.starts.get(name, 0) for name in names])


def room_for(function: Anchored, rows: int, fixed: int, waving: bool) -> tuple[loops.Trunk, loops.Kept]:
    network, sines = function.architecture.network, len(function.waved)
    height, width = rounded_up(rows, ROWS), network.widths[0]
    inputs, waves = rounded_up(function.fixed, ROWS), rounded_up(sines, LANES)
    outputs = rounded_up(function.layers.outputs, LANES)
    trunk = loops.Trunk(
        at=starts_of(function, ["frequency", "phase", "stretch", "skip", *function.layers.names]),
        linear=len(function.seen),
        inputs=function.fixed,
        fixed=fixed,
        waving=waving and sines > 0,
        q=function.problem.q,
        outputs=function.layers.outputs,
        waved=np.array(function.waved, dtype=int),
        x=aligned_zeros(height, inputs),
        repeated=aligned_zeros(height, waves),
        scratch=aligned_zeros(3, max(height, width, waves, inputs) * max(width, waves, outputs)),
    )
    return trunk, loops.Kept(
        aligned_zeros(2, height, waves), aligned_zeros(network.depth, 2, height, width), aligned_zeros(height, outputs)
    )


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
    return room_for(function, BLOCK, function.fixed, True)
