"""What a fit says of some rows without its drift."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import CHUNK_ROWS, LatentGaussian
from anchornet.model.model import Model
from anchornet.model.predictor import Predictor
from anchornet.model.problem import Problem

LEAST_INFORMATION = 1e-8  # of a row, which is then all but ignored


class Static(NamedTuple):
    """What a fit says of some rows without the drift."""

    z: Tensor  # (rows, q)
    sd: ndarray  # (rows,): of y about that in a located family, on the scale of z; in any other, 1

    @classmethod
    def of(cls, problem: Problem, latent: LatentGaussian, rows: Rows) -> "Static":
        return cls(latent.centre, noise_sd(problem, latent, rows).numpy())

    @classmethod
    def at(cls, model: Model | Predictor, rows: Rows) -> "Static":
        z, sd = zip(*(cls.of(model.problem, model.latent(own), own) for own in rows.chunks(CHUNK_ROWS)), strict=True)
        return cls(torch.cat(z), np.concatenate(sd))


def noise_sd(problem: Problem, latent: LatentGaussian, rows: Rows) -> Tensor:
    """As `Static.sd`."""
    if not problem.family.located:
        return torch.ones(len(rows), dtype=torch.float64)
    z, along = latent.centre, problem.jacobian(rows)[:, 0] / problem.unit[0]
    variance = ((latent.mean - z) * along).sum(-1).square()
    if latent.covariance is not None:
        variance = variance + (along[:, None] @ latent.covariance @ along[..., None])[..., 0, 0]
    return (1 / information(problem, z, rows)[:, 0] + latent.weights @ variance).sqrt()


def information(problem: Problem, z: Tensor, rows: Rows) -> Tensor:
    """About each centre, as if no row were censored: (rows, centres)."""
    found = problem.information(z, replace(rows, censored=None), z).diagonal(0, -2, -1)
    return found.expand_as(z)[:, : problem.family.leading].clamp_min(LEAST_INFORMATION)
