"""Fitted networks with their groups' references, one for each member."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.neural.anchored import Anchored, Outputs


@dataclass(frozen=True, eq=False)
class Networks:
    """A group adds Normal(mean, root root') to its rows' reference.

    Nothing edits trained `weights`. What is learnt afterwards goes into `gates` and `offsets`.
    """

    weights: Tensor  # (members, size)
    gates: Tensor  # (members, 3, q): a factor on each component
    offsets: Tensor  # (members, 1 + linear inputs, q): added to the intercept and to its linear term
    b_mean: Tensor  # (members, 1, q)
    spread: Tensor  # (members, factors, q)
    mean: Tensor  # (members, groups, q)
    root: Tensor  # (members, groups, q, q)

    @classmethod
    def plain(cls, weights: Tensor, function: Anchored) -> "Networks":
        """These weights, with every group at the population's reference."""
        count, groups, q = len(weights), function.problem.groups, function.problem.q
        return cls(
            weights=weights,
            gates=weights.new_ones(count, 3, q),
            offsets=weights.new_zeros(count, 1 + len(function.linear), q),
            b_mean=weights.new_zeros(count, 1, q),
            spread=weights.new_zeros(count, len(function.problem.factors), q),
            mean=weights.new_zeros(count, groups, q),
            root=weights.new_zeros(count, groups, q, q),
        )

    def __len__(self) -> int:
        return len(self.weights)

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Networks":
        return Networks(**{name: function(value) for name, value in vars(self).items()})

    @classmethod
    def concatenate(cls, teams: Sequence["Networks"]) -> "Networks":
        return cls(**{name: torch.cat([vars(team)[name] for team in teams]) for name in vars(teams[0])})

    def outputs(self, function: Anchored, x: Tensor) -> Outputs:
        outputs = function.outputs(function.weights(self.weights), x)
        base = outputs.base + self.offsets[:, :1]
        if function.linear:
            base = base + x[..., function.linear].to(base) @ self.offsets[:, 1:]
        return replace(outputs, base=base).centred(self.b_mean).gated(self.gates[:, None])

    def reference(self, group: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of each row's r - r0, and its loading. An unseen group has its factor's prior."""
        count, groups = self.mean.shape[:2]
        at = (torch.arange(count, device=group.device)[:, None, None], group.clamp_max(groups - 1))
        seen = (group < groups)[..., None]
        root = torch.where(seen[..., None], self.root[at], torch.diag_embed(self.spread)[:, None])
        return torch.where(seen, self.mean[at], 0.0).sum(2), root.movedim(2, 3).flatten(-2)

    def over_reference(self, of: Callable[[Tensor], Tensor], group: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of a function of r - r0, and its loading, by three Gauss-Hermite points along each axis."""
        deviation, root = self.reference(group)
        centre = mean = of(deviation)
        columns = []
        for step in (math.sqrt(3) * root).unbind(-1):
            above, below = of(deviation + step), of(deviation - step)
            mean = mean + (above + below - 2 * centre) / 6
            columns.append((above - below) / math.sqrt(12))
        return mean, torch.stack(columns, -1)

    def moments(self, outputs: Outputs, group: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The mean of z over the reference, and its loading."""
        if group is None:
            return outputs.z(), None
        if outputs.slopes is not None:
            return self.over_reference(outputs.z, group)
        deviation, root = self.reference(group)
        return outputs.z(deviation), root if outputs.b is None else root * (1 + outputs.b[..., None])

    def at(self, function: Anchored, rows: Batch) -> tuple[Tensor, Tensor | None]:
        """`moments` at any number of rows."""
        chunks = rows.chunks(function.chunk_rows(len(self)))
        means, loadings = zip(*(self.moments(self.outputs(function, own.x), own.group) for own in chunks), strict=True)
        return torch.cat(means, 1), None if rows.group is None else torch.cat(loadings, 1)


def member_at(shares: Tensor, places: Tensor) -> Tensor:
    """The member at each place in [0, 1), when their shares are laid end to end."""
    return torch.searchsorted(shares.cumsum(0)[:-1].contiguous(), places)
