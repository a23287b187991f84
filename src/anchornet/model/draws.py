"""Joint draws of the response, in which rows share the weights, their groups and the drift."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.model.latent import CHUNK_ROWS, symmetric_root
from anchornet.model.model import Model
from anchornet.runtime import Stream, derive_seed

NUMBERS = 2**22  # in the covariances of one chunk's draws
# Shared noise is drawn for all the rows at once, with several times the memory of its draws. So draws go in blocks.
BLOCK_CELLS, MOST_BLOCKS = 2**20, 32


def joint_draws(model: Model, rows: Rows, draws: int, seed: int) -> np.ndarray:
    """(draws, rows), with labels as their codes."""
    try:
        result = np.empty((draws, len(rows)))
    except MemoryError:
        raise InputError(f"{draws:,} draws of {len(rows):,} rows do not fit in memory. Take fewer at a time.") from None
    sharing = [
        (own, replace(model, stages=model.stages[:at])) for at, own in enumerate(model.stages) if own.shares_noise
    ]
    if not sharing:
        return _fill(result, model, rows, seed, [])
    for at, block in enumerate(np.array_split(result, min(MOST_BLOCKS, draws, 1 + result.size // BLOCK_CELLS))):
        noise = [
            stage.shared_noise(before, rows, len(block), derive_seed(seed, Stream.DRIFT, at, len(before.stages)))
            for stage, before in sharing
        ]
        _fill(block, model, rows, derive_seed(seed, at), noise)
    return result


def _fill(result: np.ndarray, model: Model, rows: Rows, seed: int, shared: list[Tensor]) -> np.ndarray:
    random, problem, draws = np.random.default_rng(seed), model.problem, len(result)
    for chunk in rows.chunks(max(1, min(CHUNK_ROWS, NUMBERS // (draws * problem.q**2)))):
        _, z, covariance, _ = model.joint(chunk, draws, seed)
        for noise in shared:
            z[..., : noise.shape[-1]] += noise[:, chunk.row]
        if covariance is not None:
            noise = torch.from_numpy(random.standard_normal(z.shape))
            z = z + (symmetric_root(covariance) * noise[..., None, :]).sum(-1)
        result[:, chunk.row.numpy()] = problem.family.given(chunk.trials).sample(problem.eta(z, chunk), random).numpy()
    return result
