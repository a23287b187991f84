"""From any posterior's fields to distributions of y: marginals, joint draws, and updates from a group's new rows."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch, lottery
from anchornet.methods.base import Field, Fields
from anchornet.methods.problem import Problem
from anchornet.predictive import Marginals, Predictive
from anchornet.runtime import derive_seed

ROWS = 2_048  # in one call of a posterior
NEWTON_STEPS = 25


def total_covariance(field: Field) -> Tensor | None:
    if field.loading is None:
        return field.covariance
    shared = field.loading @ field.loading.mT
    return shared if field.covariance is None else shared + field.covariance


def marginals(problem: Problem, field: Field, batch: Batch) -> Marginals:
    covariance, jacobian = total_covariance(field), problem.jacobian(batch)
    if covariance is not None:
        covariance = jacobian @ covariance @ jacobian.mT
        covariance = covariance.expand(*[1] * (4 - covariance.ndim), *covariance.shape).expand(-1, len(batch), -1, -1)
    return Marginals(field.weights, problem.eta(field.mean, batch), covariance)


def joint(posterior: Fields, batch: Batch, count: int, seed: int) -> tuple[Tensor, Tensor | None]:
    """Draws of z in which rows share the functions and their group's reference; and what is left for each row alone."""
    field = posterior.paths(batch, count, seed)
    if field.loading is None or batch.group is None:
        return field.mean, field.covariance
    groups, position = batch.group.unique(return_inverse=True)
    cells = np.arange(count * posterior.problem.q).reshape(count, 1, -1)
    uniform = lottery(groups.numpy()[:, None] * cells.size + cells, derive_seed(seed, 7))
    shared = torch.special.ndtri(torch.from_numpy(uniform).clamp_min(1e-16))
    return field.mean + (field.loading * shared[:, position, None]).sum(-1), field.covariance


class Update:
    """The references of some groups after more of their rows, by a Gaussian approximation with all else held fixed."""

    def __init__(self, posterior: Fields, rows: Batch) -> None:
        assert rows.group is not None
        self.groups, position = rows.group.unique(return_inverse=True)
        problem = posterior.problem
        self.posterior = posterior.loosened(self.groups[self.groups < problem.groups])
        field, q = self.posterior.field(rows), problem.q
        loading = field.loading
        assert loading is not None
        identity = torch.eye(q, dtype=torch.float64)
        self.mean = field.mean.new_zeros(len(field.mean), len(self.groups), q)
        self.root = 0 * identity.expand(*self.mean.shape, q)

        def root(z: Tensor, rows: Batch, score: Tensor) -> Tensor:
            information = loading.mT @ problem.information(z, rows, score) @ loading * rows.weight[:, None, None]
            factor = torch.linalg.cholesky(identity.expand_as(self.root).index_add(1, position, information))
            return torch.linalg.solve_triangular(factor.mT, identity, upper=True)

        for step in range(NEWTON_STEPS):
            z = field.mean + (loading * self.mean[:, position, None]).sum(-1)
            offsets = (math.sqrt(q) * loading @ self.root[:, position]).movedim(-1, 0)
            score = problem.score(torch.cat([z + offsets, z - offsets]), rows).mean(0)
            gradient = (-self.mean).index_add(1, position, (score[..., None] * loading).sum(-2) * rows.weight[:, None])
            # The estimate for censored rows is huge far from the mode, and would stall the search.
            self.root = root(z, replace(rows, censored=None), score)
            move = (self.root @ self.root.mT @ gradient[..., None])[..., 0]
            self.mean = self.mean + move.clamp(-1, 1) * (1.0 if step < NEWTON_STEPS // 2 else 0.5)
            if step and move.abs().max() < 1e-7:
                break
        if rows.censored is not None:
            self.root = root(z, rows, score)

    def field(self, batch: Batch) -> Field:
        field = self.posterior.field(batch)
        assert batch.group is not None and field.loading is not None
        at = torch.searchsorted(self.groups, batch.group.contiguous()).clamp_max(len(self.groups) - 1)
        known = (self.groups[at] == batch.group)[:, None]
        mean = field.mean + known * (field.loading * self.mean[:, at, None]).sum(-1)
        return field._replace(
            mean=mean, loading=torch.where(known[..., None], field.loading @ self.root[:, at], field.loading)
        )


def row_scores(predictive: Predictive, rows: Batch) -> list[Tensor]:
    """Each row's negative log likelihood, then whether its 90% interval holds y, or for labels whether it is missed.

    Coverage is by randomised PIT, so that it can be 0.9 also for counts and censored rows.
    """
    assert rows.y is not None
    nll = -predictive.log_likelihood(rows.y, rows.censored)
    if predictive.family.kind == "label":
        return [nll, (torch.tensor(predictive.probabilities().to_numpy().argmax(1)) != rows.y).double()]
    return [nll, torch.tensor(np.abs(pit(predictive, rows) - 0.5) <= 0.45).double()]


def responses(predictive: Predictive, rows: Batch) -> np.ndarray:
    """y as the user wrote it."""
    assert rows.y is not None
    y = rows.y.numpy()
    return y if predictive.classes is None else np.array(predictive.classes, dtype=object)[y.astype(int)]


def pit(predictive: Predictive, rows: Batch, seed: int = 0) -> np.ndarray:
    censored = None if rows.censored is None else rows.censored.numpy()
    return predictive.pit(responses(predictive, rows), censored=censored, seed=seed)
