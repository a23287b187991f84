"""The distribution of z at some rows: as each row's own marginals, and as joint draws."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.problem import Problem
from anchornet.runtime import Stream, derive_seed, lottery

CHUNK_ROWS = 2_048  # in one call of a predictor
COVARIANCES = 2**21  # entries, over those rows


class LatentGaussian(NamedTuple):
    """z at some rows, in float64 on the CPU: a mixture over members of

        mean + Normal(0, covariance) + loading @ u,

    where u is standard normal, with q entries for each factor that the rows of a group share. So `loading` carries what
    is unknown about a group's reference alone (for an unseen group, the whole spread s), and `covariance` the rest.
    """

    weights: Tensor  # (members,)
    mean: Tensor  # (members, rows, q)
    covariance: Tensor | None = None  # broadcastable to (members, rows, q, q)
    loading: Tensor | None = None  # (members, rows, q, factors * q); None without groups

    @classmethod
    def at(cls, z: Tensor) -> "LatentGaussian":
        """A point mass."""
        return cls(z.new_ones(1), z[None])

    @property
    def centre(self) -> Tensor:
        """The mean of z, (rows, q)."""
        return torch.tensordot(self.weights, self.mean, 1)

    @property
    def row_covariance(self) -> Tensor:
        """The covariance as (members or 1, rows, q, q)."""
        rows, q = self.mean.shape[1:]
        covariance = self.mean.new_zeros(q, q) if self.covariance is None else self.covariance
        return covariance[(None,) * (4 - covariance.ndim)].expand(-1, rows, q, q)

    def moved(self, shift: Tensor) -> "LatentGaussian":
        return self._replace(mean=self.mean + shift)

    def widened(self, covariance: Tensor) -> "LatentGaussian":
        """With a further error of each row's own."""
        return self._replace(covariance=covariance if self.covariance is None else covariance + self.covariance)


def rows_for(problem: Problem, most: int = CHUNK_ROWS) -> int:
    """Fewer with very many parameters, since each row has their covariance."""
    return max(16, min(most, COVARIANCES // problem.q**2))


def total_covariance(latent: LatentGaussian) -> Tensor | None:
    if latent.loading is None:
        return latent.covariance
    shared = latent.loading @ latent.loading.mT
    return shared if latent.covariance is None else shared + latent.covariance


def marginals_of(problem: Problem, latent: LatentGaussian, batch: Rows) -> Marginals:
    if (covariance := total_covariance(latent)) is not None:
        jacobian = problem.jacobian(batch)
        covariance = jacobian @ covariance @ jacobian.mT
        covariance = covariance.expand(len(covariance) if covariance.ndim == 4 else 1, len(batch), -1, -1)
    return Marginals(latent.weights, problem.eta(latent.mean, batch), covariance)


def with_references(paths: LatentGaussian, group: Tensor | None, seed: int) -> LatentGaussian:
    """Draws of the functions, in each of which a group's rows also share one draw of its reference."""
    if paths.loading is None or group is None:
        return paths
    u = reference_draws(group, len(paths.mean), paths.mean.shape[-1], seed)
    return paths.moved((paths.loading * u[:, :, None]).sum(-1))._replace(loading=None)


def reference_draws(group: Tensor, count: int, q: int, seed: int) -> Tensor:
    """The u of a latent Gaussian, (count, rows, factors * q). A group has the same ones in any batch."""
    groups, position = group.unique(return_inverse=True)
    cells = np.arange(count * q).reshape(count, 1, -1)
    uniform = lottery(groups.numpy()[:, None] * cells.size + cells, derive_seed(seed, Stream.REFERENCE_DRAWS))
    return torch.special.ndtri(torch.from_numpy(uniform).clamp_min(1e-16))[:, position].flatten(-2)


def at_rows(values: Tensor, group: Tensor) -> Tensor:
    """From (groups, ...) to (rows, factors, ...), with zeros for an unseen group."""
    seen = (group < len(values)).view(*group.shape, *[1] * (values.ndim - 1))
    return torch.where(seen, values[group.clamp_max(len(values) - 1)], 0.0)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def symmetric_root(variance: Tensor) -> Tensor:
    """Of its positive part. Other roots turn with the processor's rounding, and so would the draws of one seed."""
    values, vectors = torch.linalg.eigh(variance)
    return vectors * values.clamp_min(0).sqrt()[..., None, :] @ vectors.mT
