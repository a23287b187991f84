"""How far fitting moved some networks, which says whether the theory of lazy training applies."""

import torch
from torch import Tensor

from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.training.methods.method import Movement

ROWS = 200
UNITS = 2**14  # hidden units, over all networks, in a feature kernel


def networks_to_compare(function: Anchored) -> int:
    return max(1, UNITS // max(function.architecture.network.widths))


def feature_kernel(function: Anchored, flat: Tensor, x: Tensor) -> Tensor:
    """The centred Gram matrix of the last hidden layer, summed over networks.

    It is the output layer's part of the tangent kernel. That layer starts at zero, which silences the layers below.
    """
    weights = function.weights(flat.double())
    features = function.layers.features(weights, function.trunk_inputs(weights, x.double())).transpose(0, 1).flatten(1)
    features = features - features.mean(0)
    return features @ features.T


def measure(
    function: Anchored, x: Tensor, *, kernels: tuple[Tensor, Tensor], weights: tuple[Tensor, Tensor], against: str
) -> Movement:
    """Each pair is flat weights before and after: one for the feature kernel, and one for the weights themselves."""
    first, last = (feature_kernel(function, flat, x) for flat in kernels)
    hidden = function.per_weight(lambda name, _: 1.0 if name in function.layers.names[:-1] else 0.0)
    start, final = weights
    return Movement(
        kernel_change=float((last - first).norm() / first.norm()),
        kernel_alignment=float(torch.sum(first * last) / (first.norm() * last.norm())),
        weight_change=float(((final - start) * hidden).norm() / (start * hidden).norm()),
        against=against,
    )
