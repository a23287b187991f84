"""Which rows each member of an ensemble holds out, and the likelihood of those rows."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.methods.problem import Problem
from anchornet.runtime import generator

GOLDEN = (math.sqrt(5) - 1) / 2
SCORED_ROWS = 2_000  # at most, for one member
NODES = 6


@dataclass(frozen=True)
class Holdout:
    """Rows are dealt to folds by the golden-ratio sequence, so folds are even however a table is sorted or split.

    With `whole_groups` the networks never see a held-out group. Half of its rows set its reference, and the other half
    are scored.
    """

    folds: Tensor  # (members, 1)
    share: float
    reserve: float
    phase: float
    whole_groups: bool

    def _tickets(self, ids: Tensor) -> Tensor:
        return (ids.double() * GOLDEN + self.phase) % 1

    def holds(self, ids: Tensor) -> Tensor:
        return (self._tickets(ids) / self.share).floor() == self.folds

    def reserves(self, batch: Batch) -> Tensor:
        """The rows that no member trains on, which test the whole ensemble."""
        return self._tickets(batch.row) > 1 - self.reserve

    def trains(self, batch: Batch) -> Tensor:
        held = self.holds(batch.group if self.whole_groups and batch.group is not None else batch.row)
        return ~(held | self.reserves(batch)) if self.reserve else ~held

    def scores(self, batch: Batch) -> Tensor:
        held = ~self.trains(batch) & ~self.reserves(batch)
        return held & ((batch.row.double() * math.sqrt(2)) % 1 < 0.5) if self.whole_groups else held

    def informs(self, batch: Batch) -> Tensor:
        """The rows that set the references while training runs."""
        return ~(self.scores(batch) | self.reserves(batch))

    def counted(self, groups: int) -> Tensor:
        """The groups that decide their spread: those that the networks cannot have memorised."""
        return self.holds(torch.arange(groups, device=self.folds.device)) | (not self.whole_groups)

    def scored_rows(self, source: Source) -> Batch:
        """Each member's own rows, with tensors of shape (members, rows, ...), padded with weight 0."""
        rows = source.subset(int(SCORED_ROWS / self.share) * (1 + self.whole_groups)).to(self.folds.device)
        chosen = self.scores(rows)
        order = chosen.argsort(dim=1, descending=True, stable=True)[:, : max(int(chosen.sum(1).max()), 1)]
        return rows[order].weighted(rows.weight[order] * chosen.gather(1, order))


def log_predictive(problem: Problem, mean: Tensor, variance: Tensor | None, batch: Batch) -> Tensor:
    """Each row's log likelihood averaged over z ~ Normal(mean, diag(variance)), by a few nodes."""
    if variance is None:
        return problem.log_likelihood(mean, batch)
    assert batch.y is not None
    family, eta = problem.family.given(batch.trials), problem.eta(mean, batch)
    widths = variance[..., : problem.p] * problem.scaling(eta.device)[1].square()
    first = widths[..., 0]
    if batch.t is not None:
        first = first + problem.unit[0] ** 2 * (variance[..., problem.p :] * batch.t.square()).sum(-1)
    exact = family.absorb(eta[..., :0, :], first[..., :0]) is not None
    widths = torch.cat([first[..., None] * (not exact), widths[..., 1:]], -1)
    nodes = _nodes(problem.p).to(eta).view(NODES, *[1] * (eta.ndim - 1), -1)
    eta = eta + (widths + 1e-300).sqrt() * nodes
    absorbed = family.absorb(eta, first) if exact else None
    values = family.log_likelihood(batch.y, eta if absorbed is None else absorbed, batch.censored)
    return values.logsumexp(0) - math.log(NODES)


@cache
def _nodes(dimensions: int) -> Tensor:
    """A Latin square of normal quantiles with unit variance."""
    nodes = torch.special.ndtri((torch.arange(NODES, dtype=torch.float64) + 0.5) / NODES)
    orders = [torch.randperm(NODES, generator=generator(index)) for index in range(dimensions)]
    return torch.stack([nodes[order] for order in orders], 1) / nodes.square().mean().sqrt()
