"""The hold-out bound on the risk of a fit, from rows that it never saw."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.model import Model
from anchornet.theory import risk as bounds
from anchornet.training.guarantees.losses import Loss
from anchornet.training.guarantees.unseen import Unseen

CHUNK = 2**14


@dataclass(frozen=True)
class Risk:
    """On the loss's scale of 0 to 1."""

    estimate: float
    bound: float
    draws: int  # the independent rows or groups that it rests on
    claim: str

    @classmethod
    def of(cls, loss: Loss, values: np.ndarray, units: np.ndarray, delta: float, unseen: Unseen) -> "Risk":
        """Where the units are groups, each one's mean loss is one draw in [0, 1]."""
        places = np.unique(units, return_inverse=True)[1]
        means = np.bincount(places, values) / np.bincount(places)
        estimate, binary = float(means.mean()), loss.binary and len(means) == len(values)
        bound = bounds.holdout(estimate, len(means), delta * (1 - unseen.refused), binary=binary)
        claim = f"On {unseen.scope.words}, {loss.promise(bound)} (proved, with {100 * (1 - delta):g}% confidence)."
        return cls(estimate, bound, len(means), claim)


def unseen_losses(model: Model, losses: list[Loss], unseen: Unseen) -> np.ndarray:
    return np.where(unseen.strange, 1.0, row_losses(model, losses, unseen.rows).numpy())


def row_losses(model: Model, losses: list[Loss], rows: Rows) -> Tensor:
    """(losses, rows), for rows that the fit's own encoder has encoded."""
    parts = []
    for chunk in rows.chunks(CHUNK):
        assert chunk.y is not None
        predictive = model.predictive(chunk)
        parts.append(torch.stack([loss(loss.read(predictive, chunk.y), chunk.y) for loss in losses]))
    return torch.cat(parts, 1)
