"""Outliers and jumps, found by Harvey and Koopman's auxiliary residuals (1992).

Each gets a variance of its own size. So a passing collapse is learnt neither as a season nor as a restless level.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.track import Track

CLEAR = 3.5  # sds, which one normal residual in 2,000 reaches
# A holiday would pass for a jump. So one needs so many observations and cycles after it, or this part of its series.
CONFIRMING, CONFIRMING_CYCLES, CONFIRMING_SHARE = 21, 3, 20
PASSES = 2  # a large shock hides its neighbours from the first
NEAR_NORMAL = 5.0  # the information on a link from which a working residual is so


def with_shocks(track: Track, *, on_link: bool) -> Observations | None:
    """None if it has no more of them."""
    seen = track.observations
    for _ in range(PASSES):
        found = replace(track, observations=seen)
        outliers, jumps = np.hstack([_variances(found, part, on_link=on_link) for part in track.parts])
        if not outliers.any() and not jumps.any():
            break
        seen = replace(
            seen, sampling=seen.sampling + torch.from_numpy(outliers), jump=seen.jump + torch.from_numpy(jumps)
        )
    return None if seen is track.observations else seen


def _variances(track: Track, part: slice, *, on_link: bool) -> ndarray:
    """(2, observations). On a link the family has the outliers. At a series' end the two cannot be told apart."""
    seen, (errors, precisions, scores, informations) = track.observations[part], track.filter(part).smoothed
    informations = np.stack([precisions, informations[:, 0, 0]]).clip(1e-300)
    squares = np.stack([errors[:, 0], scores[:, 0] * ~seen.starts]) ** 2 / informations
    series = seen.starts.cumsum() - 1
    lengths = np.bincount(series)
    following = lengths.cumsum()[series] - 1 - np.arange(len(seen))
    time, cycle = seen.time.numpy(), max((2 * np.pi / track.terms.frequency[track.terms.is_wave]).tolist(), default=0)
    is_old = (following >= CONFIRMING) & (time[np.arange(len(seen)) + following] - time >= CONFIRMING_CYCLES * cycle)
    squares[1] *= is_old | (following >= lengths[series] // CONFIRMING_SHARE)
    if on_link:
        squares *= np.stack([np.zeros(len(seen)), seen.precision.numpy() > NEAR_NORMAL])
    largest, is_last = squares.max(0), np.roll(seen.starts, -1)
    stands_out = (largest >= np.roll(largest, 1) * ~seen.starts) & (largest >= np.roll(largest, -1) * ~is_last)
    shares = np.where(is_last & (squares[1] > 0), 0.5, squares == largest) * stands_out
    return shares * (squares - CLEAR**2).clip(0) / informations
