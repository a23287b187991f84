"""A regression of the held-out residuals on many fixed functions of the inputs, which is hardly shrunk.

A doubly robust effect is biased by the product of the two models' errors, and models that are tuned to predict both
smooth away the same faint bends. This takes out the part of that product that the functions span, at the cost of some
variance, as a second-order influence function does (Robins et al. 2008).
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used

from anchornet.inspection.treatment.crossfit import Nuisances
from anchornet.inspection.treatment.sample import Sample
from anchornet.inspection.treatment.scores import Scores
from anchornet.runtime import lottery

PARTS = 40  # each is left out of its own regression. With only the folds, the variance was a fifth higher
LEAST = 1e-4  # a penalty that only steadies collinear functions, whose variances are about 0.5
WAVES = 5  # cosines of each input's rank
MOST_INPUTS, MOST_PAIRED = 60, 16  # those that the two models follow most closely
ROWS_PER_TERM = 6  # effective rows for each degree of freedom, so that the variance grows by about a sixth at most
CHUNK = 20_000  # rows at a time


def corrected(scores: Scores, x: np.ndarray) -> Nuisances:
    """Each part's means move by the regression on the other parts, weighted towards where the arms overlap."""
    sample, found = scores.sample, scores.nuisances
    if not x.shape[1]:
        return found
    weight = sample.weight * replace(scores, target="overlap").tilt
    weight, arms = weight / weight.sum(), len(sample.arms)
    ranks = _ranks(x, weight)
    followed = np.column_stack([found.means.mean(1), np.log(found.propensity)])
    ranks = ranks[:, np.argsort(-_closeness(ranks, followed, weight), kind="stable")[:MOST_INPUTS]]
    each = pd.Series(weight).groupby(_parts(sample)).indices
    chunks = [(part, rows) for part, own in each.items() for rows in np.array_split(own, 1 + len(own) // CHUNK)]
    products: dict[int, np.ndarray] = {}
    for part, rows in chunks:
        columns = np.column_stack([sample.received[rows], _functions(ranks[rows]), found.residual[rows]])
        products[part] = products.get(part, 0.0) + columns.T * weight[rows] @ columns
    total = np.sum(list(products.values()), 0)
    penalty = _penalty(_within(total, arms)[:-1, :-1], 1 / (weight**2 / sample.draws).sum() / ROWS_PER_TERM)
    moves = np.zeros(len(weight))
    for part, rows in chunks:
        others = _within(total - products[part], arms)[:-1]
        slopes = np.linalg.solve(others[:, :-1] + penalty * np.eye(len(others)), others[:, -1])
        moves[rows] = _functions(ranks[rows]) @ slopes
    moves -= weight @ moves
    return Nuisances(found.propensity, found.means + moves[:, None], found.residual - moves, found)


def _parts(sample: Sample) -> np.ndarray:
    """Whole clusters. Counts are already dealt among the folds, and any other cut of them would follow the response."""
    if sample.cluster is None and (sample.draws > 1).any():
        return sample.fold
    draws = np.arange(len(sample.arm)) if sample.cluster is None else sample.cluster
    return (lottery(draws, 0) * PARTS).astype(int)


def _ranks(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """From 0 to 1, with ties at their middle."""
    ranks = np.empty_like(x)
    for at, values in enumerate(x.T):
        codes = pd.factorize(values, sort=True)[0]
        shares = np.bincount(codes, weight)
        ranks[:, at] = (shares.cumsum() - shares / 2)[codes]
    return ranks


def _closeness(ranks: np.ndarray, followed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    first, second = ((own - weight @ own) * np.sqrt(weight)[:, None] for own in (ranks, followed))
    lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return np.square(first.T @ second / lengths.clip(1e-300)).sum(1)


def _functions(ranks: np.ndarray) -> np.ndarray:
    waves = [np.cos(np.pi * order * ranks) for order in range(1, WAVES + 1)]
    pairs = combinations(waves[0][:, :MOST_PAIRED].T, 2)
    return np.column_stack([*waves, *(a * b for a, b in pairs)])


def _within(products: np.ndarray, arms: int) -> np.ndarray:
    """Of the other columns, about their means in each arm."""
    totals = products[:arms, arms:]
    return products[arms:, arms:] - totals.T / products.diagonal()[:arms].clip(1e-300) @ totals


def _penalty(products: np.ndarray, freedom: float) -> float:
    """The least that leaves a ridge regression no more than that freedom."""
    values = np.linalg.eigvalsh(products).clip(0)

    def excess(penalty: float) -> float:
        return (values / (values + penalty)).sum() - freedom

    return scipy.optimize.brentq(excess, LEAST, values.sum() / freedom) if excess(LEAST) > 0 else LEAST
