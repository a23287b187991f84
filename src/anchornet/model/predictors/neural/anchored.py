"""The anchored function, put together from its parts, for many members at once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.errors import InputError, check_whole
from anchornet.features.bends import Bends
from anchornet.model.predictors.neural.parts import (
    Hyperparameters,
    Intercept,
    Layers,
    Modulation,
    Part,
    Shortcut,
    Sines,
    Stretch,
)
from anchornet.model.predictors.neural.weights import WeightBlock, Weights
from anchornet.model.problem import Problem
from anchornet.spec.spec import COMPONENTS
from anchornet.theory.networks import Network

MAX_WEIGHTS = 2**27  # over all members
_ONE = torch.ones((), dtype=torch.float32)
CACHED_NUMBERS = 2**18  # a layer's activations that stay in the processor's cache


@dataclass(frozen=True)
class Architecture:
    """With the problem, all that decides the function."""

    network: Network
    waves: int = 0  # learnt sines of each numeric input
    extras: bool = False  # a learnt scale for each input, and a linear path round the network
    level: list[int] = field(default_factory=list)  # the inputs that enter through a linear term alone
    bends: Bends | None = None  # they need `extras`
    derived: int = 0  # inputs that the method appends to x
    solved: list[int] = field(default_factory=list)  # further inputs with a linear term, which the trunk sees too

    def __post_init__(self) -> None:
        check_whole("waves", self.waves, 0, 64)
        check_whole("derived", self.derived, 0, 100_000)


@dataclass(frozen=True)
class Outputs:
    """All that z needs apart from a row's reference. Each is (members, rows, q), or broadcasts to it."""

    weights: Weights
    base: Tensor  # the intercept, and its linear term
    a: Tensor
    b: Tensor | None = None
    slopes: Tensor | None = None  # see `Modulation.slopes`
    hyper_bias: Tensor | None = None
    w_gate: Tensor = _ONE  # a factor on W's result, which is far smaller than the slopes
    fused: bool = False  # whether the compiled loops work out W

    def modulated(self, deviation: Tensor) -> Tensor:
        """W(r) x, for deviation = r - r0."""
        if self.slopes is None or self.hyper_bias is None:
            return torch.zeros_like(deviation)
        if self.fused:
            return self.w_gate * self._by_loops(deviation, jacobian=False)[0]
        return self.w_gate * Modulation.forward(self.weights, self.slopes, self.hyper_bias, deviation)

    def z(self, deviation: Tensor | None = None) -> Tensor:
        z = self.base + self.a
        if deviation is None:
            return z
        z = z + (deviation if self.b is None else torch.addcmul(deviation, self.b, deviation))
        return z if self.slopes is None else z + self.modulated(deviation)

    def linearised(self, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """z, and d z / d r: (members, rows, q, q)."""
        z = replace(self, slopes=None).z(deviation)
        own = torch.diag_embed(torch.ones_like(deviation) if self.b is None else 1 + self.b)
        if self.slopes is None or self.hyper_bias is None:
            return z, own
        given = self.weights, self.slopes, self.hyper_bias, deviation
        if self.fused:
            value, slopes = self._by_loops(deviation, jacobian=True)
        else:
            value, slopes = Modulation.forward(*given), Modulation.jacobian(*given)
        return z + self.w_gate * value, own + self.w_gate.to(own)[..., None] * slopes

    def _by_loops(self, deviation: Tensor, *, jacobian: bool) -> tuple[Tensor, Tensor]:
        from anchornet.model.predictors.neural.fused.modulation import modulate  # numba is slow to import

        assert self.slopes is not None and self.hyper_bias is not None
        given = (self.slopes, self.weights.views["hyper"], self.hyper_bias, deviation)
        (members, rows, q), empty = deviation.shape, self.slopes.new_empty
        room = empty(rows + 1, Modulation.WIDTH), empty(members, rows, q), empty(members, rows, q, q * jacobian)
        modulate(*(own.float().contiguous().numpy() for own in (*given, *room)))
        return room[1:]

    def centred(self, b_mean: Tensor) -> "Outputs":
        return self if self.b is None else replace(self, b=self.b - b_mean)

    def gated(self, gates: Tensor) -> "Outputs":
        """Each component times its factor in gates, which is (members, 1 or rows, 3, q)."""
        b = None if self.b is None else self.b * gates[:, :, 1]
        return replace(self, a=self.a * gates[:, :, 0], b=b, w_gate=self.w_gate * gates[:, :, 2])


class Placed(NamedTuple):
    """The function's constants on one device."""

    mixing: Tensor  # from the trunk's outputs to a
    varies: Tensor
    seen: Tensor
    waved: Tensor
    linear: Tensor


class Anchored:
    """a and b are two sets of outputs of one network, the trunk. The head adds the intercept and W to them.

    The flat weights hold the head's blocks, then the trunk's.
    """

    def __init__(self, problem: Problem, architecture: Architecture) -> None:
        self.problem, self.architecture, self.level = problem, architecture, architecture.level
        self.seen = sorted(set(range(problem.inputs + architecture.derived)) - set(self.level))
        self.linear = self.level + architecture.solved
        self.bends = bends = architecture.bends
        scored, ramps = (bends.scored, len(bends.ramped)) if bends else ([], 0)
        # Each input's place among the fixed features, which for a skewed one is that of its score.
        places = {index: place for place, index in enumerate(self.seen + scored)}
        numeric = [places[index] for index in problem.numeric if index not in self.level]
        self.waved = numeric * architecture.waves
        self.fixed = len(self.seen) + len(scored) + ramps
        self.has_a, self.has_b, self.has_w = (name in problem.components for name in COMPONENTS)
        q, inputs, features = problem.q, len(self.seen), self.fixed + len(self.waved)
        extras = architecture.extras and inputs > 0

        self.intercept = Intercept(q, len(self.linear))
        self.modulation = Modulation(q, inputs, features) if self.has_w else None
        self.sines = Sines(len(numeric), architecture.waves) if self.waved else None
        skewed = [self.seen.index(index) for index in scored]
        self.stretch = Stretch(inputs, skewed, ramps, len(self.waved)) if extras else None
        self.shortcut = Shortcut(inputs, q) if extras else None
        self.layers = Layers(architecture.network, features, 2 * q if self.has_b else q)

        head = [part for part in (self.intercept, self.modulation) if part]
        trunk = [part for part in (self.sines, self.stretch, self.shortcut, self.layers) if part]
        self.parts: list[Part] = [*head, *trunk]
        self.blocks = {name: block for part in self.parts for name, block in part.blocks.items()}
        self.size = sum(block.size for block in self.blocks.values())
        self.starts = dict(
            zip(self.blocks, accumulate((own.size for own in self.blocks.values()), initial=0), strict=False)
        )
        self.check_size(1)
        self._viewed: tuple[Tensor, Weights] | None = None
        self._placed: dict[tuple[torch.device, torch.dtype], Placed] = {}

    def check_size(self, members: int) -> None:
        if members * self.size > MAX_WEIGHTS:
            raise InputError(
                f"{members:,} network(s) of {self.size:,} weights exceed the limit of {MAX_WEIGHTS:,} in all. "
                "Use a narrower network, or method='nngp' for the infinitely wide one."
            )

    def chunk_rows(self, members: int) -> int:
        widest = max(
            *(block.columns for block in self.blocks.values()),
            *(block.rows for block in self.blocks.values()),
            self.problem.q**2,
        )
        return max(16, CACHED_NUMBERS // (members * widest))

    def per_weight(self, value: Callable[[str, WeightBlock], float]) -> Tensor:
        """A flat vector with one value for each block."""
        values = torch.tensor([value(name, block) for name, block in self.blocks.items()], dtype=torch.float32)
        return values.repeat_interleave(torch.tensor([block.size for block in self.blocks.values()]))

    @property
    def scales(self) -> Tensor:
        return self.per_weight(lambda _, block: block.scale)

    def start(self, hyperparameters: Hyperparameters, random: torch.Generator) -> Tensor:
        flat = torch.randn(self.size, generator=random, dtype=torch.float32) * self.scales
        for part in self.parts:
            part.start(self.weights(flat[None]).views, hyperparameters)
        return flat

    def rates(self, hyperparameters: Hyperparameters) -> Tensor:
        rates = {name: rate for part in self.parts for name, rate in part.rates(hyperparameters).items()}
        return torch.cat(
            [rates[name] * torch.ones(block.size, dtype=torch.float32) for name, block in self.blocks.items()]
        )

    def fixed_for(self, hyperparameters: Hyperparameters) -> int:
        """How many of the first fixed features a member sees."""
        return self.fixed - (len(self.bends.ramped) if self.bends and not hyperparameters.ramps else 0)

    def matrices(self, hyperparameters: Hyperparameters) -> list[tuple[int, int, int]]:
        """Of each hidden layer: its start among the weights, the first rows beyond which it is off, and its columns."""
        found = [(self.starts[name], *self.blocks[name][:2]) for name in self.layers.names[:-1]]
        if found and not hyperparameters.frequency:
            found[0] = found[0][0], self.fixed_for(hyperparameters), found[0][2]
        return found

    def weights(self, flat: Tensor) -> Weights:
        """Those that predict are viewed only once."""
        if flat.dtype != torch.float64 or flat.requires_grad:
            return Weights(self.blocks, flat)
        if (last := self._viewed) is None or last[0] is not flat:
            self._viewed = last = flat, Weights(self.blocks, flat)
        return last[1]

    def placed(self, like: Tensor) -> Placed:
        key = (like.device, like.dtype)
        if key not in self._placed:
            # The first output is the predictor at the mean of t, which makes it nearly uncorrelated with the slopes.
            mixing = torch.eye(self.problem.q)
            mixing[self.problem.p :, 0] = -torch.tensor(self.problem.slope_means)
            varies = self.problem.varies.to(like)
            mixing = mixing.to(like) * varies if self.has_a else torch.zeros_like(mixing).to(like)
            columns = (self.seen, self.waved, self.linear)
            indices = (torch.tensor(own, dtype=torch.long, device=like.device) for own in columns)
            self._placed[key] = Placed(mixing, varies, *indices)
        return self._placed[key]

    def _seen(self, weights: Weights, x: Tensor) -> Tensor:
        return (x[..., self.placed(x).seen] if self.level else x).expand(weights.views["origin"].shape[0], -1, -1)

    def fixed_features(self, x: Tensor) -> Tensor:
        """The trunk's inputs that have no weights of their own: those of x that it sees, and then their bends."""
        seen = x[..., self.placed(x).seen] if self.level else x
        return torch.cat([seen, *self.bends.forward(x)], -1) if self.bends else seen

    def trunk_inputs(self, weights: Weights, x: Tensor) -> Tensor:
        h = self.fixed_features(x).expand(weights.views["origin"].shape[0], -1, -1)
        if self.sines:
            h = torch.cat([h, self.sines.forward(weights, h[..., self.placed(x).waved])], -1)
        return self.stretch.forward(weights, h) if self.stretch else h

    def trunk(self, weights: Weights, x: Tensor) -> Tensor:
        """The outputs for a, then those for b."""
        h = self.layers.forward(weights, self.trunk_inputs(weights, x))
        if self.shortcut:
            direct = self.shortcut.forward(weights, self._seen(weights, x))
            h = h + torch.nn.functional.pad(direct, (0, self.layers.outputs - self.problem.q))
        return h

    def outputs(self, weights: Weights, x: Tensor, trunk: Tensor | None = None) -> Outputs:
        """x is (rows, inputs), or (members, rows, inputs) where members see different rows. `trunk` may be known."""
        origin, problem = weights.views["origin"], self.problem
        placed, x = self.placed(origin), x.to(origin.dtype)
        base = self.intercept.forward(weights, x[..., placed.linear].expand(len(origin), -1, -1))
        trunk = self.trunk(weights, x) if trunk is None else trunk
        a, b = trunk.split(problem.q, -1) if self.has_b else (trunk, None)
        if problem.slope_means or problem.constant or not self.has_a:
            a = a @ placed.mixing
        if b is not None:
            b = b * placed.varies
        if self.modulation is None:
            return Outputs(weights, base, a, b)
        slopes = self.modulation.slopes(weights, self._seen(weights, x))
        if problem.constant:
            slopes = slopes * placed.varies[:, None]
        return Outputs(weights, base, a, b, slopes, weights.value("hyper_bias", x.shape[-2]))
