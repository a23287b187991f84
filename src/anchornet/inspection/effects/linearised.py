"""A linear fit's averages without draws: their value at its estimates, and their errors by the delta method.

They stand where the draws would: first the value, and then the value once each term of its error has moved by STEP.
"""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.inspection.effects.study import Study

STEP = 1e-4  # in sds and in z: far above rounding, and far below any bend
BENT = 0.5  # the error of a rate, over the rate. Beyond that, as with under four events, an interval must be skewed


def averages(study: Study, rows: Rows, shares: Tensor, parameter: int | None) -> Tensor:
    """(1 + terms, sets, classes)"""
    posterior, q = study.model.for_effects.predictor, study.model.problem.q
    steps = STEP * torch.eye(q, dtype=torch.float64)[:, None]
    steps = torch.cat([0 * steps[:1], steps, -steps])
    value = errors = torch.zeros((), dtype=torch.float64)
    for chunk in rows.chunks(max(16, 2**20 // (q * (rows.x.shape[1] + q * len(shares))))):
        latent, own = study.model.for_effects.latent(chunk), shares[:, chunk.row]
        each = [study.quantity(latent.centre + move + steps, chunk, parameter) for move in study.moves(latent, chunk)]
        values = torch.stack(each).mean(0)
        slopes = torch.einsum("qnc,sn->nqsc", values[1 : 1 + q] - values[1 + q :], own) / (2 * STEP)
        value, errors = value + own @ values[0], errors + posterior.errors(chunk, slopes.flatten(2))
    return torch.cat([value[None], value + STEP * errors.T.view(-1, *value.shape)])


def is_bent(found: Tensor, *, probability: bool) -> bool:
    """Of the averages of a positive quantity."""
    room = torch.minimum(found[0], 1 - found[0]) if probability else found[0]
    return not bool(((found[1:] - found[0]).norm(dim=0) / STEP <= BENT * room).all())


def intervals(study: Study, found: Tensor) -> np.ndarray:
    """The value and the ends of its interval, by Student's t: (3, sets, classes)."""
    posterior, errors = (
        study.model.for_effects.predictor,
        ((found[1:] - found[0]) / STEP).flatten(1).T.nan_to_num(0.0, 0.0, 0.0),
    )
    freedom = posterior.freedom(errors, study.parameter or 0)
    margin = errors.norm(dim=1).numpy() * special.stdtrit(freedom.numpy(), study.tails[1])
    return found[0].numpy() + np.multiply.outer([0, -1, 1], margin.reshape(found.shape[1:]))
