"""Joint draws of the response, in which rows share the weights, their groups and the drift."""

import numpy as np
import torch

from anchornet.data.batches import Batch
from anchornet.fitting.fitted import Fitted
from anchornet.methods import inference
from anchornet.runtime import Stream, derive_seed

NUMBERS = 2**22  # in the covariances of one chunk's draws


def joint_draws(fitted: Fitted, batch: Batch, draws: int, seed: int) -> np.ndarray:
    """(draws, rows), with labels as their codes."""
    random, problem, parts = np.random.default_rng(seed), fitted.problem, []
    timeline, drift_seed = fitted.timeline, derive_seed(seed, Stream.DRIFT)
    drift = timeline.errors(batch, fitted.static(batch), draws, drift_seed) if timeline else None
    for chunk in batch.chunks(max(1, min(inference.ROWS, NUMBERS // (draws * problem.q**2)))):
        z, covariance = inference.joint(fitted.averaged, chunk, draws, seed)
        if drift is not None:
            z[..., : drift.shape[-1]] += torch.from_numpy(drift)[:, chunk.row]
        if covariance is not None:
            values, vectors = torch.linalg.eigh(covariance)
            noise = torch.from_numpy(random.standard_normal(z.shape)) * values.clamp_min(0).sqrt()
            z = z + (vectors * noise[..., None, :]).sum(-1)
        parts.append(problem.family.given(chunk.trials).sample(problem.eta(z, chunk), random).numpy())
    return np.concatenate(parts, 1)
