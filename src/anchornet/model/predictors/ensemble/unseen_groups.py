"""Where the reference of an unseen group is expected, given a row's own columns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian


@dataclass(frozen=True, eq=False)
class UnseenGroups:
    """A new group's u is Normal([1, x] @ slopes, left^2), in place of standard normal."""

    inputs: list[int]
    slopes: Tensor  # (factors, 1 + inputs, q)
    left: Tensor  # (factors, q)

    def latent(self, latent: LatentGaussian, batch: Rows, new: Tensor) -> LatentGaussian:
        """`new` is (rows, factors)."""
        assert latent.loading is not None
        left = torch.where(new[..., None], self.left, 1.0).flatten(1)[:, None]
        return latent._replace(mean=latent.mean + self.shift(latent.loading, batch, new), loading=latent.loading * left)

    def shift(self, loading: Tensor, batch: Rows, new: Tensor) -> Tensor:
        u = torch.einsum("ni,kiq->nkq", group_regressors(batch, self.inputs), self.slopes) * new[..., None]
        return (loading * u.flatten(1)[:, None]).sum(-1)


def group_regressors(batch: Rows, inputs: list[int]) -> Tensor:
    return torch.nn.functional.pad(batch.x[:, inputs].double(), (1, 0), value=1.0)
