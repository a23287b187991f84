"""A field as each row's own distribution, and as joint draws."""

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch, lottery
from anchornet.methods.contract import Field, Fields
from anchornet.methods.problem import Problem
from anchornet.predictive import Marginals
from anchornet.runtime import Stream, derive_seed

ROWS = 2_048  # in one call of a posterior
COVARIANCES = 2**21  # entries, over those rows


def rows_for(problem: Problem, most: int = ROWS) -> int:
    """Fewer with very many parameters, since each row has their covariance."""
    return max(16, min(most, COVARIANCES // problem.q**2))


def total_covariance(field: Field) -> Tensor | None:
    if field.loading is None:
        return field.covariance
    shared = field.loading @ field.loading.mT
    return shared if field.covariance is None else shared + field.covariance


def marginals_of(problem: Problem, field: Field, batch: Batch) -> Marginals:
    covariance, jacobian = total_covariance(field), problem.jacobian(batch)
    if covariance is not None:
        covariance = jacobian @ covariance @ jacobian.mT
        covariance = covariance.expand(*[1] * (4 - covariance.ndim), *covariance.shape).expand(-1, len(batch), -1, -1)
    return Marginals(field.weights, problem.eta(field.mean, batch), covariance)


def joint(posterior: Fields, batch: Batch, count: int, seed: int) -> tuple[Tensor, Tensor | None]:
    """Draws of z in which rows share the functions and their references; and what is left for each row alone."""
    field = posterior.paths(batch, count, seed)
    if field.loading is None or batch.group is None:
        return field.mean, field.covariance
    u = reference_draws(batch.group, count, posterior.problem.q, seed)
    return field.mean + (field.loading * u[:, :, None]).sum(-1), field.covariance


def reference_draws(group: Tensor, count: int, q: int, seed: int) -> Tensor:
    """The u of a field, (count, rows, factors * q). A group has the same ones in any batch."""
    groups, position = group.unique(return_inverse=True)
    cells = np.arange(count * q).reshape(count, 1, -1)
    uniform = lottery(groups.numpy()[:, None] * cells.size + cells, derive_seed(seed, Stream.REFERENCE_DRAWS))
    return torch.special.ndtri(torch.from_numpy(uniform).clamp_min(1e-16))[:, position].flatten(-2)
