"""The tangent kernel of one finite network.

A layer z = s h W + t b has gradients s h (x) g and t g, where g = df/dz. So its share of the kernel is
(s^2 h.h' + t^2) (g.g'): two Gram matrices, and no Jacobian.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from anchornet.errors import InputError, check_whole
from anchornet.theory.kernels.plain import check_size
from anchornet.theory.kernels.series import evaluate
from anchornet.theory.networks import Network

MAX_NUMBERS = 2**29
STRIP = 2**20

Parameters = Sequence[tuple[Tensor, Tensor]]


def initial_parameters(net: Network, inputs: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """Standard normal (W, b) for each layer of a network with one output, in float64 on the CPU."""
    check_whole("seed", seed, 0, 2**63 - 1)
    layers = net.layers(inputs)
    if (count := sum((layer.fan_in + 1) * layer.fan_out for layer in layers)) > MAX_NUMBERS:
        raise InputError(f"This network has {count:,} parameters; the limit is {MAX_NUMBERS:,}. Use a narrower one.")
    generator = torch.Generator().manual_seed(int(seed))
    draws = [torch.randn(layer.fan_in + 1, layer.fan_out, generator=generator, dtype=torch.float64) for layer in layers]
    return [(draw[:-1], draw[-1]) for draw in draws]


def _factors(net: Network, parameters: Parameters, x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each layer, its scaled inputs beside its bias scale, and the first output's gradient in its outputs."""
    weights = [weight.to(x) for weight, _ in parameters]
    layers = replace(net, width=[len(weight) for weight in weights[1:]], depth=len(weights) - 1).layers(x.shape[1])
    inputs, slopes, h = [], [], x
    for index, layer in enumerate(layers):
        h = layer.weight_scale * h
        inputs.append(torch.cat([h, h.new_full((len(h), 1), layer.bias_scale)], 1))
        if index + 1 < len(layers):
            z = h @ weights[index] + layer.bias_scale * parameters[index][1].to(x)
            h, slope = evaluate(net.phi.function, z, tangent=True)
            slopes.append(slope)
    weights[-1] = weights[-1][:, :1]
    gradients = [x.new_ones(len(x), 1)]
    for layer, weight, slope in reversed(list(zip(layers[1:], weights[1:], slopes, strict=True))):
        gradients.append(layer.weight_scale * (gradients[-1] @ weight.T) * slope)
    return list(zip(inputs, reversed(gradients), strict=True))


def tangent_gram(net: Network, parameters: Parameters, x1: Tensor, x2: Tensor | None = None) -> Tensor:
    """The empirical NTK of the first output, for (W of shape (fan_in, fan_out), b) in standard-normal scale."""
    check_size(x1, x2)
    rows = len(x1) + (0 if x2 is None else len(x2))
    if (count := rows * sum(sum(weight.shape) for weight, _ in parameters)) > MAX_NUMBERS:
        raise InputError(
            f"The layers' activations would hold {count:,} numbers; the limit is {MAX_NUMBERS:,}. "
            "Compute the kernel in blocks of rows, or use a narrower network."
        )
    left = _factors(net, parameters, x1)
    right = left if x2 is None else _factors(net, parameters, x2)
    result = x1.new_zeros(len(x1), len(right[0][0]))
    height = max(64, STRIP // max(result.shape[1], 1))
    for start in range(0, len(x1), height):
        band, columns = slice(start, start + height), slice(start if x2 is None else 0, None)
        strip = x1.new_zeros(())
        for (h1, g1), (h2, g2) in zip(left, right, strict=True):
            strip = torch.addcmul(strip, h1[band] @ h2[columns].T, g1[band] @ g2[columns].T)
        result[band, columns] = strip
        if x2 is None:
            square = strip[:, : len(strip)]
            result[columns, band] = strip.T
            result[band, band] = (square + square.T) / 2
    return result
