"""The sampling error of the networks' linear part, by a Laplace approximation for a term [1, x] beta added to the fit.

The references are integrated out. beta is `root` @ e, with e standard normal and shared by all rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import at_rows

CELLS = 2**21  # rows x q x terms, at a time


@dataclass(frozen=True, eq=False)
class SamplingError:
    root: Tensor  # (1 + columns, q, terms)
    coupling: Tensor  # (groups, q, terms): the part that a seen group's reference takes back

    @property
    def terms(self) -> int:
        return self.root.shape[-1]

    def regressors(self, batch: Rows) -> Tensor:
        return linear_regressors(batch, len(self.root) - 1)

    def factor(self, batch: Rows) -> Tensor:
        """z moves by this times e: (..., rows, q, terms)."""
        factor = (self.regressors(batch) @ self.root.flatten(1)).unflatten(-1, self.root.shape[1:])
        return factor if batch.group is None else factor - at_rows(self.coupling, batch.group).sum(-3)

    def factors(self, batch: Rows) -> Iterator[Tensor]:
        """The same for a few rows at a time, since with many classes it is large."""
        return map(self.factor, batch.chunks(max(1, CELLS // self.root[0].numel())))

    def times(self, root: Tensor) -> "SamplingError":
        """With `root` @ e in place of e."""
        return SamplingError(self.root @ root, self.coupling @ root)


def linear_regressors(batch: Rows, columns: int) -> Tensor:
    x = batch.x if batch.regressors is None else batch.regressors
    return torch.nn.functional.pad(x[..., :columns].double(), (1, 0), value=1.0)
