"""Joint draws of the response, in which rows share the weights, their groups and the drift."""

import numpy as np
import torch

from anchornet.data.batches import Batch
from anchornet.errors import InputError
from anchornet.fitting.fitted import Fitted
from anchornet.methods import inference
from anchornet.runtime import Stream, derive_seed

NUMBERS = 2**22  # in the covariances of one chunk's draws
# A drift is drawn for all the rows at once, with several times the memory of its draws. So many draws go in blocks.
BLOCK_CELLS, MOST_BLOCKS = 2**20, 32


def joint_draws(fitted: Fitted, batch: Batch, draws: int, seed: int) -> np.ndarray:
    """(draws, rows), with labels as their codes."""
    try:
        result = np.empty((draws, len(batch)))
    except MemoryError:
        raise InputError(
            f"{draws:,} draws of {len(batch):,} rows do not fit in memory. Take fewer at a time."
        ) from None
    if fitted.timeline is None:
        return _fill(result, fitted, batch, seed, None)
    static, count = fitted.static(batch), min(MOST_BLOCKS, draws, 1 + result.size // BLOCK_CELLS)
    for at, block in enumerate(np.array_split(result, count)):
        drift = fitted.timeline.errors(batch, static, len(block), derive_seed(seed, Stream.DRIFT, at))
        _fill(block, fitted, batch, derive_seed(seed, at), torch.from_numpy(drift))
    return result


def _fill(result: np.ndarray, fitted: Fitted, batch: Batch, seed: int, drift: torch.Tensor | None) -> np.ndarray:
    random, problem, draws = np.random.default_rng(seed), fitted.problem, len(result)
    for chunk in batch.chunks(max(1, min(inference.ROWS, NUMBERS // (draws * problem.q**2)))):
        z, covariance = inference.joint(fitted.averaged, chunk, draws, seed)
        if drift is not None:
            z[..., : drift.shape[-1]] += drift[:, chunk.row]
        if covariance is not None:
            values, vectors = torch.linalg.eigh(covariance)
            noise = torch.from_numpy(random.standard_normal(z.shape)) * values.clamp_min(0).sqrt()
            z = z + (vectors * noise[..., None, :]).sum(-1)
        result[:, chunk.row.numpy()] = problem.family.given(chunk.trials).sample(problem.eta(z, chunk), random).numpy()
    return result
