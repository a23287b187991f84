"""How well predictions meet the rows' responses."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from anchornet.families.base import RULED_OUT
from anchornet.families.noise import Errors
from anchornet.features.rows import Rows
from anchornet.model.distribution.arguments import Seen
from anchornet.model.distribution.predictive import Predictive

Predicted = tuple[Predictive, Rows]


Scores = dict[str, np.ndarray]  # each has one entry for each row


def likelihoods(predictive: Predictive, rows: Rows) -> Scores:
    """Each row's NLL, and whether that is of a mass or of a density."""
    assert rows.y is not None
    mass = np.isin(rows.y, predictive.family.heaps) | (predictive.family.kind not in ("continuous", "mixed"))
    if rows.censored is not None:
        mass |= rows.censored.numpy() != 0
    return {"nll": -log_likelihood(predictive, rows).numpy(), "mass": mass}


def row_scores(predictive: Predictive, rows: Rows, seed: int = 0) -> Scores:
    """Those, and each row's y, its probabilities and its PIT, where it has them.

    The PIT is drawn at random within a jump, so that coverage can be 0.9 also for counts and censored rows.
    """
    assert rows.y is not None
    scores = {"y": rows.y.numpy(), **likelihoods(predictive, rows)}
    if predictive.classes is not None:
        scores["probabilities"] = predictive.probabilities().to_numpy()
    if predictive.family.kind != "label":
        scores["pit"] = pit(predictive, rows, seed)
    return scores


def with_crps(predictive: Predictive, rows: Rows, seed: int = 0) -> Scores:
    """Those, and the CRPS, which labels and censored rows lack."""
    scores = row_scores(predictive, rows, seed)
    if predictive.family.kind == "label" or rows.censored is not None:
        return scores
    return scores | {"crps": predictive.crps(responses(predictive, rows))}


def joined(parts: Iterable[Scores]) -> Scores:
    first, *others = parts
    return {name: np.concatenate([values, *(own[name] for own in others)]) for name, values in first.items()}


def mean_nll(predictive: Predictive, rows: Rows) -> float:
    return -float(log_likelihood(predictive, rows) @ rows.weight / rows.weight.sum())


def log_likelihood(predictive: Predictive, rows: Rows) -> Tensor:
    assert rows.y is not None
    found = predictive.log_likelihood(rows.y, rows.censored, upper=rows.upper, entry=rows.entry)
    if rows.cause is not None:
        found = found + torch.from_numpy(predictive.log_cause(rows.y.numpy(), rows.cause.numpy()))
    return found.where(torch.from_numpy(predictive.family.valid(rows.y.numpy())) | found.isfinite(), RULED_OUT)


def responses(predictive: Predictive, rows: Rows) -> np.ndarray:
    """y as the user wrote it."""
    assert rows.y is not None
    y = rows.y.numpy()
    return y if predictive.classes is None else np.array(predictive.classes, dtype=object)[y.astype(int)]


def pit(predictive: Predictive, rows: Rows, seed: int = 0) -> np.ndarray:
    return predictive.ranks(seen(rows), seed)


def covered(pit: np.ndarray, level: float = 0.9) -> np.ndarray:
    """Whether the central interval at this level holds each row."""
    return np.abs(pit - 0.5) <= level / 2


def units(rows: Rows) -> np.ndarray:
    """A name for each independent draw."""
    return (rows.row if rows.unit is None else rows.unit).numpy()


def seen(rows: Rows) -> Seen:
    assert rows.y is not None
    return Seen.of(rows.y, rows.censored, rows.upper, rows.entry)


def normal_errors(parts: Iterable[Predicted]) -> Errors:
    def of_part(predictive: Predictive, rows: Rows) -> Scores:
        found = predictive.marginals
        location, unsure = found.mean[..., 0], torch.zeros(len(rows), dtype=torch.float64)
        if predictive.family.latent.name == "normal":
            own = 0.0 if found.covariance is None else found.covariance[..., 0, 0]
            between = (location - found.weights @ location).square()
            unsure = found.weights @ (between + own) / (found.weights @ (2 * found.mean[..., 1]).exp())
        low, high = predictive.rank_range(seen(rows))
        return {"low": low, "high": high, "unsure": unsure.numpy(), "weight": rows.weight.numpy(), "unit": units(rows)}

    return Errors.of(**joined(of_part(*part) for part in parts))
