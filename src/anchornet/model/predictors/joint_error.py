"""The part of the references' errors that the groups of several factors share."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.model.latent import LatentGaussian, at_rows
from anchornet.runtime import Stream, generator

JITTER = 1e-12  # a variance on the scale of z, which lets a parameter that no factor moves be factorised


@dataclass(frozen=True, eq=False)
class JointError:
    """A seen group's reference is further off by `root` @ e, for one standard normal e.

    Where a district's reference is too high its schools' are too low, so their sum is surer than either.
    """

    root: Tensor  # (groups, q, terms)
    order: list[int]  # the factors, from the fewest groups to the most
    loose: bool = False  # whether it is given as a loading, which new rows can update

    @classmethod
    def of(cls, factors: list[range], root: Tensor | None) -> "JointError | None":
        order = sorted(range(len(factors)), key=lambda at: len(factors[at]))
        return None if root is None else cls(root.float().cpu().contiguous(), order)

    @property
    def variances(self) -> Tensor:
        return self.root.double().square().sum(-1)

    def loosened(self) -> "JointError":
        return replace(self, loose=True)

    def latent(self, latent: LatentGaussian, group: Tensor | None) -> LatentGaussian:
        assert group is not None and latent.loading is not None
        own = at_rows(self.root, group).double()
        if self.loose:
            return latent._replace(loading=self._loading(own, latent.loading))
        covariance = (own.sum(1) @ own.sum(1).mT)[None]
        return latent.widened(covariance)

    def paths(self, latent: LatentGaussian, group: Tensor | None, seed: int) -> LatentGaussian:
        assert group is not None
        if self.loose:
            return self.latent(latent, group)
        random = generator(seed, Stream.JOINT_ERROR)
        e = torch.randn(len(latent.weights), self.root.shape[-1], generator=random, dtype=torch.float64)
        return latent._replace(
            mean=latent.mean + torch.einsum("nqt,ct->cnq", at_rows(self.root, group).sum(1).double(), e)
        )

    def _loading(self, own: Tensor, loading: Tensor) -> Tensor:
        """Each row's errors, one factor after another: a group's u is what the coarser groups leave unexplained.

        That keeps each row's variance. For nested factors it is also exact between rows.
        """
        factors, q = own.shape[1:3]
        own = own[:, self.order].flatten(1, 2)
        blocks = loading.unflatten(-1, (factors, q)).movedim(-2, -3)[..., self.order, :, :]
        apart = torch.einsum("...kij,kl->...kilj", blocks @ blocks.mT, torch.eye(factors).double())
        covariance = own @ own.mT + apart.flatten(-4, -3).flatten(-2) + JITTER * torch.eye(factors * q)
        of_sum = torch.linalg.cholesky(covariance).unflatten(-2, (factors, q)).sum(-3)
        return of_sum.unflatten(-1, (factors, q))[..., torch.tensor(self.order).argsort(), :].flatten(-2)
