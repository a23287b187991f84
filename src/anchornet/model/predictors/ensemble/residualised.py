"""What debiases the effects of a table that is too wide for one joint error of all its slopes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.runtime import Stream, generator


@dataclass(frozen=True, eq=False)
class Residualised:
    """Each block's further slopes, from what the other blocks leave of it. So they hold for one block at a time."""

    slopes: Tensor  # (members, inputs and then varying slopes, centres)
    roots: Tensor  # (those, centres, widest): of each block's own covariance, side by side
    starts: list[int]  # of the blocks, and their end

    def shifts(self, problem: Problem, rows: Rows) -> Tensor:
        """Of each member's z: (members, rows, q)."""
        return self._placed(problem, rows, lambda change: change @ self.slopes)

    def draws(self, problem: Problem, rows: Rows, count: int, seed: int) -> Tensor:
        """Of their error: (count, rows, q)."""
        return self._placed(problem, rows, partial(self._errors, count, seed))

    def _placed(self, problem: Problem, rows: Rows, moves: Callable[[Tensor], Tensor]) -> Tensor:
        """The centres move with an effect's change of x, and each varying slope as for a change of 1 in its column."""
        varying = len(problem.slope_means)
        change = torch.zeros_like(rows.x) if rows.change is None else rows.change
        found = moves(torch.block_diag(change.double(), torch.eye(varying, dtype=torch.float64)))
        z = pad(found[:, : len(rows)], (0, problem.q - found.shape[-1]))
        z[..., problem.p :] = found[:, None, len(rows) :, 0]
        return z

    def _errors(self, count: int, seed: int, change: Tensor) -> Tensor:
        (_, centres, widest), moved = self.roots.shape, change.any(0)
        total = self.roots.new_zeros(count, len(change), centres)
        for start, end in (own for own in pairwise(self.starts) if moved[slice(*own)].any()):
            e = torch.randn(count, centres, widest, generator=generator(seed, Stream.BLOCK_ERRORS, start)).double()
            total += change[:, start:end] @ torch.einsum("ick,dck->dic", self.roots[start:end], e)
        return total
