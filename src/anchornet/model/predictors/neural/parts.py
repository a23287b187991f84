"""The parts of an anchored network. Each owns its weights' shapes, start, step sizes, decay and forward pass."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.model.predictors.neural.weights import WeightBlock, Weights
from anchornet.theory.networks import Network

Views = dict[str, Tensor]  # of one member's weights, by block
Rates = dict[str, float | Tensor]  # one number for a block, or one for each of its weights


class Hyperparameters(NamedTuple):
    """What the parts need to know about how one member is trained."""

    adam: bool  # or else plain momentum, whose steps follow the gradient's size
    rate: float  # the member's own factor on the learning rate
    frequency: float  # the sd of the sines' starting frequencies; 0 switches them off
    scores: bool  # whether its layers see a skewed input's score in place of the input
    ramps: float  # the starting height of the ramps; 0 switches them off
    shortcut: float  # the linear path's factor on the learning rate


class Part(ABC):
    @property
    @abstractmethod
    def blocks(self) -> dict[str, WeightBlock]: ...

    @abstractmethod
    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        """Turn a draw from the prior into the start of descent, in place. Whatever feeds the output starts at zero,
        so that training sets out from the plain reference.
        """

    @abstractmethod
    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        """Each block's factor on the learning rate."""


# Under plain momentum, a weight that acts on z directly has a gradient about 30 times a hidden weight's.
DIRECT = 0.03


@dataclass(frozen=True)
class Intercept(Part):
    """r0, and a linear term that is solved for together with the groups' references."""

    q: int
    inputs: int  # of that term

    SD = 3.0  # z is scaled so that the intercept is near 0, and this leaves it room
    RATE = 3.0  # it must keep up with the whole network's drift

    @property
    def blocks(self) -> dict[str, WeightBlock]:
        return {"origin": WeightBlock(1, self.q, self.SD, quiet=0.0), "level": WeightBlock(self.inputs, self.q)}

    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        views["origin"].zero_()
        views["level"].zero_()

    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        # The linear term competes with the references, so it is solved with them and takes no steps.
        return {"origin": self.RATE if hyperparameters.adam else self.RATE * DIRECT, "level": 0.0}

    def shift(self, views: Views, offsets: Tensor) -> None:
        """Add `Networks.offsets` to the weights, in place."""
        views["origin"] += offsets[:, :1]
        views["level"] += offsets[:, 1:]

    def coefficients(self, weights: Weights) -> Tensor:
        return weights.views["level"]

    def forward(self, weights: Weights, x: Tensor) -> Tensor:
        """x is (members, rows, its inputs)."""
        origin = weights.value("origin", x.shape[1])
        return origin + x @ self.coefficients(weights).detach() if self.inputs else origin


@dataclass(frozen=True)
class Modulation(Part):
    """W(r) = V(r) - V(r0), where V is a small network of the reference whose outputs are slopes on x."""

    q: int
    inputs: int
    features: int  # the trunk's inputs, whose number sets the prior's scale

    WIDTH = 8  # hidden units of V, whose input is only a reference
    RATE = 0.3  # each slope is a sum over the hidden units, so it moves sqrt(WIDTH) times as fast as its weights

    @property
    def blocks(self) -> dict[str, WeightBlock]:
        scale = (self.WIDTH * max(self.features, 1)) ** -0.5
        return {
            "hyper": WeightBlock(self.q, self.WIDTH),
            "hyper_bias": WeightBlock(1, self.WIDTH, 0.5),
            "slopes": WeightBlock(self.inputs, self.WIDTH * self.q, scale, decays=True, quiet=0.1),
        }

    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        views["slopes"].zero_()

    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        hidden = 1.0 if hyperparameters.adam else 0.1
        return {"hyper": hidden, "hyper_bias": hidden, "slopes": self.RATE}

    def slopes(self, weights: Weights, x: Tensor) -> Tensor:
        """x times the output weights of V: (members, rows, q, WIDTH)."""
        return weights.linear("slopes", x).unflatten(-1, (self.q, self.WIDTH))

    @staticmethod
    def forward(weights: Weights, slopes: Tensor, bias: Tensor, deviation: Tensor) -> Tensor:
        hidden = torch.tanh(weights.linear("hyper", deviation) + bias) - torch.tanh(bias)
        return (hidden[..., None, :] * slopes).sum(-1)

    @staticmethod
    def jacobian(weights: Weights, slopes: Tensor, bias: Tensor, deviation: Tensor) -> Tensor:
        steepness = 1 - torch.tanh(weights.linear("hyper", deviation) + bias).square()
        return ((steepness[..., None, :] * slopes).flatten(1, 2) @ weights.views["hyper"].mT).view(*deviation.shape, -1)


@dataclass(frozen=True)
class Sines(Part):
    """`waves` sines of each numeric input, with learnt frequencies and phases, for detail finer than a layer finds."""

    inputs: int
    waves: int

    OCTAVES = 3.0  # each input's frequencies start spread over this many, up and down
    PHASE = 3.0  # an sd that spreads the phases round the circle
    RATE = 3.0  # in step with weights that start this large

    @property
    def count(self) -> int:
        return self.inputs * self.waves

    @property
    def blocks(self) -> dict[str, WeightBlock]:
        return dict.fromkeys(("frequency", "phase"), WeightBlock(1, self.count))

    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        octaves = torch.linspace(-self.OCTAVES, self.OCTAVES, self.waves + 2)[1:-1]
        views["frequency"].mul_(hyperparameters.frequency).mul_(2 ** octaves.repeat_interleave(self.inputs))
        views["phase"].mul_(self.PHASE if hyperparameters.frequency else 0.0)

    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        return dict.fromkeys(self.blocks, self.RATE if hyperparameters.frequency else 0.0)

    def forward(self, weights: Weights, x: Tensor) -> Tensor:
        """x has each numeric input once for each wave."""
        rows = x.shape[-2]
        return torch.addcmul(weights.value("phase", rows), x, weights.value("frequency", rows)).sin()


@dataclass(frozen=True)
class Stretch(Part):
    """A learnt factor on each of the trunk's inputs, with which a few steps can silence one that is noise."""

    inputs: int
    skewed: list[int]  # those of them that have a score
    ramps: int
    sines: int

    RATE = 2.0

    @property
    def size(self) -> int:
        return self.inputs + len(self.skewed) + self.ramps + self.sines

    @property
    def blocks(self) -> dict[str, WeightBlock]:
        return {"stretch": WeightBlock(1, self.size)}

    def _starts(self, hyperparameters: Hyperparameters) -> Tensor:
        """Zero for what the member does not see."""
        # The first layer's prior is scaled for all its features together. This gives the inputs their own share back.
        own_share = math.sqrt(self.size / self.inputs)
        starts = torch.tensor(
            [own_share, own_share if hyperparameters.scores else 0.0, hyperparameters.ramps, 1.0], dtype=torch.float32
        )
        starts = starts.repeat_interleave(torch.tensor([self.inputs, len(self.skewed), self.ramps, self.sines]))
        if hyperparameters.scores:
            starts[self.skewed] = 0.0
        return starts

    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        views["stretch"][:] = self._starts(hyperparameters)

    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        return {"stretch": torch.where(self._starts(hyperparameters) > 0, self.RATE, 0.0)}

    def forward(self, weights: Weights, h: Tensor) -> Tensor:
        return h * weights.value("stretch", h.shape[-2])


@dataclass(frozen=True)
class Shortcut(Part):
    """A linear path from x to a, round the layers. It has no decay, so a linear truth costs nothing."""

    inputs: int
    q: int

    @property
    def blocks(self) -> dict[str, WeightBlock]:
        return {"skip": WeightBlock(self.inputs, self.q, thins=True)}

    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        views["skip"].zero_()

    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        speed = hyperparameters.shortcut / hyperparameters.rate  # whatever that of the member's layers
        return {"skip": speed if hyperparameters.adam else speed * DIRECT}

    def forward(self, weights: Weights, x: Tensor) -> Tensor:
        return weights.linear("skip", x)


@dataclass(frozen=True)
class Layers(Part):
    """The plain network."""

    network: Network
    inputs: int
    outputs: int

    USUAL_WIDTH = 64  # the width that the default step size suits

    @property
    def names(self) -> list[str]:
        """Of the matrices, from the first hidden layer to the output."""
        return [f"layer{index}" for index in range(self.network.depth + 1)]

    @property
    def blocks(self) -> dict[str, WeightBlock]:
        blocks = {}
        for name, layer in zip(self.names, self.network.layers(self.inputs, self.outputs), strict=True):
            blocks[name] = WeightBlock(layer.fan_in, layer.fan_out, layer.weight_scale, decays=True)
            blocks[f"{name}.bias"] = WeightBlock(1, layer.fan_out, layer.bias_scale)
        first, last = self.names[0], self.names[-1]
        blocks[first] = blocks[first]._replace(thins=True)
        blocks[last] = blocks[last]._replace(quiet=0.01)
        blocks[f"{last}.bias"] = blocks[f"{last}.bias"]._replace(quiet=0.0)
        return blocks

    def start(self, views: Views, hyperparameters: Hyperparameters) -> None:
        views[self.names[-1]].zero_()
        views[f"{self.names[-1]}.bias"].zero_()

    def rates(self, hyperparameters: Hyperparameters) -> Rates:
        network = self.network
        rates: Rates = {}
        for name, layer in zip(self.names, network.layers(self.inputs), strict=True):
            if hyperparameters.adam:
                # Steps fall as 1 / fan_in to keep outputs stable. Under "ntk" features also slow as the width grows.
                lazy = min(1, self.USUAL_WIDTH / layer.fan_out) ** 0.5 if network.parametrization == "ntk" else 1.0
                weight = lazy * min(1, self.USUAL_WIDTH / max(layer.fan_in, 1))
                bias = lazy if layer.bias_scale else 0.0
            else:  # a step on the standard normal weights
                growth = max(network.widths, default=1) if network.parametrization == "mean_field" else 1
                weight = layer.weight_scale**2 * growth
                bias = layer.bias_scale**2 * (1 if name == self.names[-1] else growth)
            rates |= {name: weight, f"{name}.bias": bias}
        return rates

    def features(self, weights: Weights, h: Tensor) -> Tensor:
        """The last hidden layer."""
        phi = self.network.phi.function
        for name in self.names[:-1]:
            h = phi(weights.linear(name, h))
        return h

    def forward(self, weights: Weights, h: Tensor) -> Tensor:
        return weights.linear(self.names[-1], self.features(weights, h))
