"""The description of a network, and draws from its prior."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.errors import InputError, check_number, check_whole, unknown
from anchornet.runtime import seed_or_fresh
from anchornet.theory.networks.activations import Activation, Polynomial, resolve

MAX_DEPTH = 1_000
MAX_WIDTH = 10**15
PARAMETRIZATIONS = ("ntk", "mean_field")


class Layer(NamedTuple):
    """h -> weight_scale * h W + bias_scale * b, where W and b are standard normal under the prior."""

    fan_in: int
    fan_out: int
    weight_scale: float
    bias_scale: float


@dataclass(frozen=True)
class Network:
    """A fully connected network and its prior.

    Weights are standard normal. They are multiplied by sqrt(var / fan_in), and biases by sqrt(var).

    Args:
        width: one number, or one for each hidden layer.
        depth: the hidden layers. None is 2, unless `width` lists them; 0 is a linear map.
        activation: a name such as "relu", a `Polynomial`, or an elementwise torch function.
        weight_var, bias_var: the variances in the hidden layers.
        output_weight_var, output_bias_var: those in the output layer.
        parametrization: "ntk"; or "mean_field", under which the output layer's factor is sqrt(var) / fan_in.

    Example:
        >>> net = an.Network(width=[64, 32], activation="relu")
    """

    _: KW_ONLY
    width: int | Sequence[int] = 256
    depth: int = None  # type: ignore[assignment]  # set from `width` below
    activation: str | Callable[[Tensor], Tensor] = "gelu"
    weight_var: float = 1.0
    bias_var: float = 0.1
    output_weight_var: float = 1.0
    output_bias_var: float = 0.0
    parametrization: str = "ntk"

    def __post_init__(self) -> None:
        listed = isinstance(self.width, list | tuple | np.ndarray)
        widths: list[Any] = list(self.width) if listed else [self.width]  # type: ignore[arg-type]
        depth = self.depth if self.depth is not None else len(widths) if listed else 2
        check_whole("depth", depth, 0, MAX_DEPTH)
        for width in widths:
            check_whole("width", width, 1, MAX_WIDTH)
        if listed and len(widths) != depth:
            raise InputError(f"width lists {len(widths)} layers, but depth is {depth}.")
        object.__setattr__(self, "depth", int(depth))
        object.__setattr__(self, "width", tuple(map(int, widths)) if listed else int(widths[0]))
        for name in ("weight_var", "bias_var", "output_weight_var", "output_bias_var"):
            check_number(name, getattr(self, name), closed=True)
            object.__setattr__(self, name, float(getattr(self, name)))
        if self.parametrization not in PARAMETRIZATIONS:
            raise unknown("parametrization", self.parametrization, PARAMETRIZATIONS)
        resolve(self.activation)

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.width,) * self.depth if isinstance(self.width, int) else tuple(self.width)

    @property
    def phi(self) -> Activation:
        return resolve(self.activation)

    def layers(self, inputs: int, outputs: int = 1) -> list[Layer]:
        """The hidden layers, then the output layer."""
        sizes = [inputs, *self.widths]
        hidden = [
            Layer(fan_in, fan_out, math.sqrt(self.weight_var / max(fan_in, 1)), math.sqrt(self.bias_var))
            for fan_in, fan_out in zip(sizes, self.widths, strict=False)
        ]
        divisor = max(sizes[-1], 1) ** (2 if self.parametrization == "mean_field" else 1)
        last = Layer(sizes[-1], outputs, math.sqrt(self.output_weight_var / divisor), math.sqrt(self.output_bias_var))
        return [*hidden, last]

    def sample(self, x: Any, draws: int, *, seed: int | None = None) -> Any:
        """Draw finite networks from the prior.

        Args:
            x: (rows, inputs).
            draws: how many networks.
            seed: of the draws. With None, every call draws afresh.

        Returns:
            Their outputs, (draws, rows).
        """
        check_whole("draws", draws, 1, 10**9)
        seed = seed_or_fresh(seed)
        points = as_points(x)
        layers, phi = self.layers(points.shape[1]), self.phi.function
        largest = max(layer.fan_out * max(layer.fan_in, len(points)) for layer in layers)
        if largest > 2**29:
            raise InputError(f"One draw would hold {largest:,} numbers in a layer. Use fewer rows or a narrower net.")
        generator = torch.Generator(points.device).manual_seed(seed)
        options: dict[str, Any] = {"generator": generator, "dtype": points.dtype, "device": points.device}
        blocks, block = [], max(1, 2**22 // max(largest, 1))
        for start in range(0, draws, block):
            count = min(block, draws - start)
            h = points
            for index, layer in enumerate(layers):
                weight = torch.randn(count, layer.fan_in, layer.fan_out, **options)
                bias = torch.randn(count, 1, layer.fan_out, **options)
                h = layer.weight_scale * ((phi(h) if index else h) @ weight) + layer.bias_scale * bias
            blocks.append(h[..., 0])
        result = torch.cat(blocks)
        return result if isinstance(x, Tensor) else result.detach().numpy()

    def to_json(self) -> dict[str, Any]:
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.activation, Polynomial):
            record["activation"] = {"polynomial": list(self.activation.coefficients)}
        elif not isinstance(self.activation, str):
            record["activation"] = {"custom": self.phi.name}
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any], custom: Mapping[str, Any]) -> "Network":
        activation = record["activation"]
        if isinstance(activation, dict) and "polynomial" in activation:
            activation = Polynomial(activation["polynomial"])
        elif isinstance(activation, dict):
            name = activation["custom"]
            if name not in custom:
                raise InputError(f"The model uses a custom activation. Supply it with custom={{{name!r}: function}}.")
            activation = custom[name]
        return cls(**{**record, "activation": activation})


def as_points(x: Any, name: str = "x") -> Tensor:
    """Rows of finite numbers as a float32 or float64 tensor. A vector is read as one input a row."""
    if not isinstance(x, Tensor):
        try:
            array = np.asarray(x)
            x = torch.tensor(np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64))
        except (TypeError, ValueError):
            raise InputError(f"{name} must be an array or a DataFrame of numbers only, one row a point.") from None
    if x.dtype not in (torch.float32, torch.float64):
        x = x.double()
    if x.ndim == 1:
        x = x[:, None]
    if x.ndim != 2:
        raise InputError(f"{name} must have shape (rows, inputs), not {tuple(x.shape)}.")
    bad = ~torch.isfinite(x).all(1)
    if bad.any():
        raise InputError(f"{name} has a missing or infinite value in row {int(bad.nonzero()[0]) + 1}.")
    return x
