"""The anchored networks as a function of one flat vector of weights, with members along the first dimension."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from anchornet.errors import InputError, check_whole
from anchornet.methods.problem import COMPONENTS, Problem
from anchornet.networks import Network

HYPER_WIDTH = 8  # hidden units of V, whose input is only a reference
ORIGIN_SD = 3.0
MAX_WEIGHTS = 2**27  # over all members


class Block(NamedTuple):
    rows: int
    columns: int
    scale: float  # the prior's sd


class Weights:
    """Named views of flat weights (members, size), which already carry the prior's scales."""

    def __init__(self, blocks: dict[str, Block], flat: Tensor) -> None:
        sizes = [block.rows * block.columns for block in blocks.values()]
        pieces = flat.split(sizes, 1)
        self.views = {
            name: piece.view(len(flat), block.rows, block.columns)
            for (name, block), piece in zip(blocks.items(), pieces, strict=True)
        }

    def linear(self, name: str, h: Tensor) -> Tensor:
        bias = self.views.get(name + ".bias")
        return torch.bmm(h, self.views[name]) if bias is None else torch.baddbmm(bias, h, self.views[name])

    def value(self, name: str, rows: int) -> Tensor:
        return self.views[name]


class NoisyWeights(Weights):
    """Gaussian weights drawn afresh for every row: the local reparameterisation of Kingma et al. (2015).

    It is exact only where a block is used once for a row. A block that is used twice must come from one `value`.
    """

    def __init__(self, blocks: dict[str, Block], mean: Tensor, variance: Tensor, random: torch.Generator) -> None:
        super().__init__(blocks, mean)
        self.variance, self.random = Weights(blocks, variance), random

    def linear(self, name: str, h: Tensor) -> Tensor:
        return self._draw(super().linear(name, h), self.variance.linear(name, h * h))

    def value(self, name: str, rows: int) -> Tensor:
        return self._draw(self.views[name].expand(-1, rows, -1), self.variance.views[name])

    def _draw(self, mean: Tensor, variance: Tensor) -> Tensor:
        noise = torch.randn(mean.shape, generator=self.random, dtype=mean.dtype, device=mean.device)
        return torch.addcmul(mean, (variance + 1e-20).sqrt(), noise)


@dataclass(frozen=True)
class Parts:
    """All that z needs apart from a row's reference. Each is (members, rows, q), or broadcasts to it."""

    weights: Weights
    base: Tensor  # the intercept, and the linear term of columns that the networks do not see
    a: Tensor
    b: Tensor | None = None
    slopes: Tensor | None = None  # (members, rows, q, HYPER_WIDTH): x times the output weights of V
    hyper_bias: Tensor | None = None

    def modulated(self, deviation: Tensor) -> Tensor:
        """(V(r) - V(r0)) x, for deviation = r - r0."""
        if self.slopes is None or self.hyper_bias is None:
            return torch.zeros_like(deviation)
        hidden = torch.tanh(self.weights.linear("hyper", deviation) + self.hyper_bias) - torch.tanh(self.hyper_bias)
        return (hidden[..., None, :] * self.slopes).sum(-1)

    def z(self, deviation: Tensor | None = None) -> Tensor:
        z = self.base + self.a
        if deviation is None:
            return z
        z = z + (deviation if self.b is None else torch.addcmul(deviation, self.b, deviation))
        return z if self.slopes is None else z + self.modulated(deviation)

    def gated(self, gates: Tensor) -> "Parts":
        """Each component times its factor in gates, which is (members, 1 or rows, 3, q)."""
        b = None if self.b is None else self.b * gates[:, :, 1]
        slopes = None if self.slopes is None else self.slopes * gates[:, :, 2, :, None]
        return replace(self, a=self.a * gates[:, :, 0], b=b, slopes=slopes)


class Model:
    """a and b are two sets of outputs of one network, and V is a small network of its own.

    `waves` learnt sines of each numeric input join the inputs. `extras` adds a learnt scale for each input and a
    linear path round the network. The inputs in `level` enter through a linear term alone.
    """

    def __init__(
        self, problem: Problem, network: Network, *, waves: int = 0, extras: bool = False, level: Sequence[int] = ()
    ) -> None:
        check_whole("waves", waves, 0, 64)
        self.problem, self.network, self.waves, self.level = problem, network, waves, list(level)
        self.seen = sorted(set(range(problem.inputs)) - set(level))
        self.extras = extras and bool(self.seen)
        self.waved = [index for index in problem.numeric if index not in self.level] * waves
        self.has_a, self.has_b, self.has_w = (name in problem.components for name in COMPONENTS)
        q, inputs = problem.q, len(self.seen) + len(self.waved)
        self.blocks = {"origin": Block(1, q, ORIGIN_SD), "level": Block(len(level), q, 1.0)}
        if self.has_w:
            self.blocks |= {"hyper": Block(q, HYPER_WIDTH, 1.0), "hyper_bias": Block(1, HYPER_WIDTH, 0.5)}
            self.blocks["slopes"] = Block(len(self.seen), HYPER_WIDTH * q, (HYPER_WIDTH * max(inputs, 1)) ** -0.5)
        self.head = dict(self.blocks)  # all but the trunk
        self.blocks |= dict.fromkeys(("frequency", "phase"), Block(1, len(self.waved), 1.0))
        if self.extras:
            self.blocks |= {"stretch": Block(1, inputs, 1.0), "skip": Block(len(self.seen), q, 1.0)}
        for index, layer in enumerate(network.layers(inputs, q * (1 + self.has_b))):
            self.blocks[f"layer{index}"] = Block(layer.fan_in, layer.fan_out, layer.weight_scale)
            self.blocks[f"layer{index}.bias"] = Block(1, layer.fan_out, layer.bias_scale)
        self.blocks = {name: block for name, block in self.blocks.items() if block.columns}
        self.size = sum(block.rows * block.columns for block in self.blocks.values())
        self.check_size(1)
        self.phi = network.phi.function
        self._constants: dict[tuple[torch.device, torch.dtype], tuple[Tensor, ...]] = {}

    def to_json(self) -> dict[str, Any]:
        return {"waves": self.waves, "extras": self.extras, "level": self.level}

    def check_size(self, members: int) -> None:
        if members * self.size > MAX_WEIGHTS:
            raise InputError(
                f"{members:,} network(s) of {self.size:,} weights exceed the limit of {MAX_WEIGHTS:,} in all. "
                "Use a narrower network, or method='nngp' for the infinitely wide one."
            )

    def chunk_rows(self, members: int) -> int:
        """How many rows keep a layer's activations near the size of the cache."""
        widest = max(*(block.columns for block in self.blocks.values()), self.problem.inputs, self.problem.q**2)
        return max(16, 2**18 // (members * widest))

    def per_weight(self, values: dict[str, float], default: float = 0.0) -> Tensor:
        """A flat vector with one value for each block."""
        sizes = torch.tensor([block.rows * block.columns for block in self.blocks.values()])
        return torch.tensor([values.get(name, default) for name in self.blocks]).float().repeat_interleave(sizes)

    @property
    def scales(self) -> Tensor:
        return self.per_weight({name: block.scale for name, block in self.blocks.items()})

    def weights(self, flat: Tensor) -> Weights:
        return Weights(self.blocks, flat)

    def constants(self, like: Tensor) -> tuple[Tensor, ...]:
        key = (like.device, like.dtype)
        if key not in self._constants:
            # The first output is the predictor at the mean of t, which makes it nearly uncorrelated with the slopes.
            mixing = torch.eye(self.problem.q)
            mixing[self.problem.p :, 0] = -torch.tensor(self.problem.slope_means)
            varies = self.problem.varies.to(like)
            indices = (torch.tensor(item, dtype=torch.long) for item in (self.seen, self.waved, self.level))
            self._constants[key] = (mixing.to(like) * varies * self.has_a, varies, *(i.to(key[0]) for i in indices))
        return self._constants[key]

    def trunk(self, weights: Weights, x: Tensor) -> Tensor:
        """The outputs for a, then those for b."""
        members, rows = len(weights.views["origin"]), x.shape[-2]
        _, _, seen, waved, _ = self.constants(x)
        h = plain = (x[..., seen] if self.level else x).expand(members, -1, -1)
        if self.waved:
            angles = torch.addcmul(weights.value("phase", rows), x[..., waved], weights.value("frequency", rows))
            h = torch.cat([h, angles.sin()], -1)
        if self.extras:
            h = h * weights.value("stretch", rows)
        for index in range(self.network.depth + 1):
            h = weights.linear(f"layer{index}", self.phi(h) if index else h)
        if self.extras:
            h = h + torch.nn.functional.pad(weights.linear("skip", plain), (0, self.problem.q * self.has_b))
        return h

    def parts(self, weights: Weights, x: Tensor, trunk: Tensor | None = None) -> Parts:
        """x is (rows, inputs), or (members, rows, inputs) where members see different rows."""
        origin = weights.views["origin"]
        members, rows, q = len(origin), x.shape[-2], self.problem.q
        mixing, varies, seen, _, level = self.constants(origin)
        x, base = x.to(origin.dtype), weights.value("origin", rows)
        if self.level:
            base = base + weights.linear("level", x[..., level].expand(members, -1, -1))
        outputs = self.trunk(weights, x) if trunk is None else trunk
        a, b = outputs.split(q, -1) if self.has_b else (outputs, None)
        if self.problem.slope_means or self.problem.constant or not self.has_a:
            a = a @ mixing
        b = None if b is None else b * varies
        if not self.has_w:
            return Parts(weights, base, a, b)
        slopes = weights.linear("slopes", x[..., seen].expand(members, -1, -1)).unflatten(-1, (q, HYPER_WIDTH))
        slopes = slopes * varies[:, None] if self.problem.constant else slopes
        return Parts(weights, base, a, b, slopes, weights.value("hyper_bias", rows))


@dataclass(frozen=True)
class Members:
    """Fitted networks. A group's reference deviates from r0 by Normal(mean, root root')."""

    weights: Tensor  # (members, size)
    gates: Tensor  # (members, 3, q)
    b_mean: Tensor  # (members, 1, q)
    spread: Tensor  # (members, q)
    mean: Tensor  # (members, groups, q)
    root: Tensor  # (members, groups, q, q)

    @classmethod
    def plain(cls, weights: Tensor, problem: Problem) -> "Members":
        """These weights, with every group at the population's reference."""
        count, groups, q = len(weights), problem.groups, problem.q
        zeros = (weights.new_zeros(count, *shape) for shape in ((1, q), (q,), (groups, q), (groups, q, q)))
        return cls(weights, weights.new_ones(count, 3, q), *zeros)

    def apply(self, function: Any) -> "Members":
        return Members(**{name: function(value) for name, value in vars(self).items()})

    @classmethod
    def concatenate(cls, blocks: Sequence["Members"]) -> "Members":
        return cls(**{name: torch.cat([vars(block)[name] for block in blocks]) for name in vars(blocks[0])})

    def parts(self, model: Model, x: Tensor) -> Parts:
        parts = model.parts(model.weights(self.weights), x)
        return (parts if parts.b is None else replace(parts, b=parts.b - self.b_mean)).gated(self.gates[:, None])

    def reference(self, group: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and root for each row's group; those of the prior where it is unseen."""
        count, groups = self.mean.shape[:2]
        at = (torch.arange(count, device=group.device)[:, None], group.clamp_max(groups - 1))
        seen = (group < groups)[..., None]
        return self.mean[at] * seen, torch.where(seen[..., None], self.root[at], torch.diag_embed(self.spread)[:, None])

    def moments(self, parts: Parts, group: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The mean of z over the reference, and its loading, by three Gauss-Hermite points along each axis."""
        if group is None:
            return parts.z(), None
        deviation, root = self.reference(group)
        centre = mean = parts.z(deviation)
        if parts.slopes is None:
            return mean, root if parts.b is None else root * (1 + parts.b[..., None])
        columns = []
        for step in (math.sqrt(3) * root).unbind(-1):
            above, below = parts.z(deviation + step), parts.z(deviation - step)
            mean = mean + (above + below - 2 * centre) / 6
            columns.append((above - below) / math.sqrt(12))
        return mean, torch.stack(columns, -1)


def member_at(shares: Tensor, places: Tensor) -> Tensor:
    """The member at each place in [0, 1), when their shares are laid end to end."""
    return torch.searchsorted(shares.cumsum(0)[:-1].contiguous(), places)
