"""What debiases the effects of a table that is too wide for one joint error of all its slopes."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from anchornet.runtime import Stream, generator


@dataclass(frozen=True, eq=False)
class Residualised:
    """Each block's further slopes, from what the other blocks leave of it. So they hold for one block at a time."""

    slopes: Tensor  # (members, inputs, centres)
    roots: Tensor  # (inputs, centres, widest): of each block's own covariance, side by side
    starts: list[int]  # of the blocks, and their end

    def shifts(self, change: Tensor) -> Tensor:
        """Of each member's z: (members, rows, centres)."""
        return change.double() @ self.slopes

    def draws(self, change: Tensor, count: int, seed: int) -> Tensor:
        """Of their error: (count, rows, centres)."""
        (_, centres, widest), moved = self.roots.shape, change.any(0)
        total = self.roots.new_zeros(count, len(change), centres)
        for start, end in (own for own in pairwise(self.starts) if moved[slice(*own)].any()):
            e = torch.randn(count, centres, widest, generator=generator(seed, Stream.BLOCK_ERRORS, start)).double()
            total += change[:, start:end].double() @ torch.einsum("ick,dck->dic", self.roots[start:end], e)
        return total
