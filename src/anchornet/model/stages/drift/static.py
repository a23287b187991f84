"""What a fit says of some rows without its drift."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import CHUNK_ROWS, LatentGaussian
from anchornet.model.model import Model
from anchornet.model.predictor import Predictor
from anchornet.model.problem import Problem

LEAST_INFORMATION = 1e-8  # of a row, which is then all but ignored


class Static(NamedTuple):
    """A fit is `located` if y, or a rising function of it, is a location plus a scale times noise."""

    z: Tensor  # (rows, q)
    sd: Tensor  # (rows,): of a row about that in a located fit, on the scale of z; in any other, 1

    @classmethod
    def of(cls, problem: Problem, latent: LatentGaussian, rows: Rows, *, located: bool) -> "Static":
        z = latent.centre
        if not located:
            return cls(z, torch.ones(len(rows), dtype=torch.float64))
        along = problem.jacobian(rows)[:, 0] / problem.unit[0]
        variance = ((latent.mean - z) * along).sum(-1).square()
        if latent.covariance is not None:
            variance = variance + (along[:, None] @ latent.covariance @ along[..., None])[..., 0, 0]
        return cls(z, (1 / information(problem, z, rows)[:, 0] + latent.weights @ variance).sqrt())

    @classmethod
    def at(cls, model: Model | Predictor, rows: Rows, *, located: bool) -> "Static":
        parts = (cls.of(model.problem, model.latent(own), own, located=located) for own in rows.chunks(CHUNK_ROWS))
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def rows(self, chosen: Tensor | slice) -> "Static":
        return Static(self.z[chosen], self.sd[chosen])


def information(problem: Problem, z: Tensor, rows: Rows) -> Tensor:
    """About each centre, as if no row were censored: (rows, centres)."""
    found = problem.information(z, replace(rows, censored=None), z).diagonal(0, -2, -1)
    return found.expand_as(z)[:, : problem.family.leading].clamp_min(LEAST_INFORMATION)
