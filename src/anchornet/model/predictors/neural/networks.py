"""Model networks with their groups' references, one for each member."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.neural.anchored import CACHED_NUMBERS, Anchored, Outputs
from anchornet.model.predictors.neural.parts import Modulation
from anchornet.threads import side_by_side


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
    def concatenate(cls, parts: Sequence["Networks"]) -> "Networks":
        return cls(**{name: torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def outputs(self, function: Anchored, x: Tensor, trunk: Tensor | None = None) -> Outputs:
        trunk = self.trunk(function, x) if trunk is None else trunk
        outputs = replace(function.outputs(function.weights(self.weights), x, trunk), fused=self.is_fused(function))
        base = outputs.base + self.offsets[:, :1]
        if function.linear:
            base = base + x[..., function.linear].to(base) @ self.offsets[:, 1:]
        return replace(outputs, base=base).centred(self.b_mean).gated(self.gates[:, None])

    def is_fused(self, function: Anchored) -> bool:
        """Whether the compiled loops evaluate these. They are for the default network, in float32 on the CPU."""
        return function.stretch is not None and self.weights.dtype == torch.float32 and self.weights.is_cpu

    def trunk(self, function: Anchored, x: Tensor, features: Tensor | None = None) -> Tensor | None:
        """Its outputs, if they are fused. A caller that comes back to the same x may keep its `fixed_features`."""
        if not self.is_fused(function):
            return None
        from anchornet.model.predictors.neural.fused.function import trunk_outputs  # numba is slow to import

        return trunk_outputs(
            function, self.weights, function.fixed_features(x.float()) if features is None else features
        )

    def chunk_rows(self, function: Anchored) -> int:
        """How many rows to evaluate at a time. The loops hold no layer's activations for more than a few."""
        if not self.is_fused(function):
            return function.chunk_rows(len(self))
        q = function.problem.q
        widest = max(function.fixed // len(self), q * (Modulation.WIDTH if function.has_w else 2), q * q // 4)
        return max(16, CACHED_NUMBERS * 2 // (len(self) * widest))

    def reference(self, group: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of each row's r - r0, and its loading. An unseen group has its factor's prior."""
        groups, means, roots = self.mean.shape[1], [], []
        for factor, codes in enumerate(group.unbind(-1)):
            mean, root = (_of_groups(own, codes.clamp_max(groups - 1)) for own in (self.mean, self.root))
            if (unseen := (codes >= groups)[..., None]).any():
                prior = torch.diag_embed(self.spread[:, factor, None])
                mean, root = mean.masked_fill(unseen, 0.0), torch.where(unseen[..., None], prior, root)
            means.append(mean)
            roots.append(root)
        return reduce(torch.add, means), torch.cat(roots, -1)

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

    def at(self, function: Anchored, rows: Rows) -> tuple[Tensor, Tensor | None]:
        """`moments` at any number of rows."""
        chunks = rows.chunks(self.chunk_rows(function))
        found = side_by_side(lambda own: self.moments(self.outputs(function, own.x), own.group), chunks)
        if len(found) == 1:
            return found[0]
        means, loadings = zip(*found, strict=True)
        return torch.cat(means, 1), None if rows.group is None else torch.cat(loadings, 1)


def _of_groups(values: Tensor, codes: Tensor) -> Tensor:
    """From (members, groups, ...) to (members, rows, ...). The members may have the same rows, or each its own."""
    starts = torch.arange(len(values), device=codes.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, (starts + codes).flatten()).unflatten(0, (len(values), codes.shape[-1]))


def member_at(shares: Tensor, places: Tensor) -> Tensor:
    """The member at each place in [0, 1), when their shares are laid end to end."""
    return torch.searchsorted(shares.cumsum(0)[:-1].contiguous(), places)
