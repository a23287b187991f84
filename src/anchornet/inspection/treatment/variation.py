"""Whether the effect differs from row to row, and each row's own.

Both take the scores of the overlap, whose weights are bounded. An effect that is constant there is so wherever the arms
can be compared.
"""

import numpy as np
import pandas as pd

from anchornet.inspection.treatment.scores import Scores

FLIPS = 1_999  # sets of random signs
MOST_SIGNS = 2_000  # in a set. More draws than that share them at random, which leaves each sum as it is
TRUST = 0.5  # the prior sd, about 1, of the factor that the models' own differences between rows need


def _learnt(scores: Scores, arm: int) -> np.ndarray:
    """The models' effects, centred in each fold, since a fold's own mean moves against its scores."""
    fold, means, weight = scores.sample.fold, scores.nuisances.means, scores.sample.weight * scores.counted
    effects = means[:, arm] - means[:, 0]
    return effects - (np.bincount(fold, weight * effects) / np.bincount(fold, weight).clip(1e-300))[fold]


def p_value(scores: Scores, x: np.ndarray, seed: int) -> float:
    """Of the largest t among the trends of the scores along each input, its square, and the models' own effects.

    Random signs give its distribution. Each fold's effects were learnt from the others' scores, which can double the
    variance of that last trend.
    """
    sample, random = scores.sample, np.random.default_rng(seed)
    weight, statistics, parts = sample.weight * scores.counted, [], []
    ranks = pd.DataFrame(x).rank(pct=True).to_numpy() - 0.5  # so that no outlier decides
    for arm in range(1, len(sample.arms)):
        along = np.column_stack([ranks, ranks**2, _learnt(scores, arm)])
        terms = (along - weight @ along / weight.sum()) * scores.effect(arm).influence[:, None]
        own = sample.independent(terms)
        sds = np.linalg.norm(own, axis=0) * np.r_[np.ones(2 * x.shape[1]), 2**0.5]
        sds[along.std(0) <= 1e-9 * np.r_[np.ones(2 * x.shape[1]), scores.nuisances.residual.std()]] = np.inf
        statistics.append(np.abs(terms.sum(0) / sds).max())
        parts.append(own / sds)
    own = np.hstack(parts)
    pooled = pd.DataFrame(own * random.choice([-1, 1], (len(own), 1))).groupby(
        random.permutation(len(own)) % MOST_SIGNS
    )
    signs = random.choice([-1.0, 1.0], (FLIPS, pooled.ngroups))
    if (sample.draws > 1).any() and sample.cluster is None:  # an entry is then a sum of several draws
        signs = random.normal(size=signs.shape)
    return float((1 + (np.abs(signs @ pooled.sum().to_numpy()).max(1) >= max(statistics)).sum()) / (1 + FLIPS))


def effects(scores: Scores, arm: int) -> np.ndarray:
    """The models' own, moved and stretched to fit the scores, since the fits shrink them."""
    sample, learnt, average = scores.sample, _learnt(scores, arm), scores.effect(arm)
    weight = sample.weight * scores.counted
    spread, terms = weight @ learnt**2 / weight.sum(), average.influence * learnt
    noise = np.square(sample.independent(terms)).sum() / TRUST**2
    stretch = (spread * terms.sum() + noise) / (spread**2 + noise or 1.0)
    return average.value + max(stretch, 0.0) * learnt
