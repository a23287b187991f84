"""Each row's scores, from which `metrics` makes estimates."""

import numpy as np

from anchornet.data.batches import Batch
from anchornet.fitting.fitted import Fitted
from anchornet.methods import inference
from anchornet.predictive import Predictive
from anchornet.runtime import derive_seed

DRAWS = 500

Scores = dict[str, np.ndarray]  # each has one entry for each row


def row_scores(rows: Batch, predictive: Predictive, seed: int) -> Scores:
    assert rows.y is not None
    scores = {"y": rows.y.numpy(), **likelihoods(rows, predictive)}
    if predictive.classes is not None:
        scores["probabilities"] = predictive.probabilities().to_numpy()
    if predictive.family.kind != "label":
        scores["pit"] = inference.pit(predictive, rows, seed)
    return scores


def likelihoods(rows: Batch, predictive: Predictive) -> Scores:
    """Each row's NLL, and whether that is of a mass or of a density."""
    assert rows.y is not None
    mass = np.isin(rows.y, predictive.family.heaps) | (predictive.family.kind not in ("continuous", "mixed"))
    if rows.censored is not None:
        mass |= rows.censored.numpy() != 0
    return {"nll": -inference.log_likelihood(predictive, rows).numpy(), "mass": mass}


def scores_with_crps(fitted: Fitted, rows: Batch, predictive: Predictive, seed: int) -> Scores:
    scores, family = row_scores(rows, predictive, seed), predictive.family
    if family.kind == "label" or rows.censored is not None:
        return scores
    if family.kind == "ordinal" or family.name == "normal":
        return scores | {"crps": predictive.crps(inference.responses(predictive, rows))}
    # Quadrature would cost more than the refit. Sampling is unbiased, and the paired errors include its noise.
    parts = [slice(start, start + inference.ROWS) for start in range(0, len(rows), inference.ROWS)]
    draws = (predictive[part].sample(DRAWS, derive_seed(seed, part.start)) for part in parts)
    return scores | {"crps": np.concatenate([*map(sampled_crps, draws, (scores["y"][part] for part in parts))])}


def sampled_crps(draws: np.ndarray, y: np.ndarray) -> np.ndarray:
    """E|X - y| - E|X - X'| / 2, from (draws, rows)."""
    count = len(draws)
    return np.abs(draws - y).mean(0) - np.arange(1 - count, count, 2) @ np.sort(draws, 0) / (count * (count - 1))
