"""Whether a row lies among the training rows, judged on all numeric columns at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from anchornet.data.disclosure import clusters
from anchornet.runtime import generator

SAMPLE, CLUSTERS, DIMENSIONS = 5_000, 64, 64
LEAST_SPREAD, LEAST_RADIUS = 0.15, 3.3  # so that a row within half an sd of a cluster's centre is never outside
MARGIN = 1.2  # on the radius, since the rows that make a cluster lie nearer to it than new ones do
ROWS = 2_048  # at a time


@dataclass(frozen=True)
class Support:
    """A row is outside when it is further from every cluster, in that one's spreads, than almost any training row is.

    Distances are whitened, so that breaking a correlation counts even when each column alone is in range.
    """

    whitening: Tensor  # (inputs, dimensions), zero for inputs that are not numbers
    centres: Tensor  # (clusters, dimensions)
    spreads: Tensor
    radius: Tensor

    def outside(self, x: Tensor) -> Tensor:
        nearest = [_nearest(chunk.double() @ self.whitening, self.centres, self.spreads) for chunk in x.split(ROWS)]
        return torch.cat(nearest) > self.radius

    @classmethod
    def learn(cls, x: Tensor, numeric: list[int]) -> "Support":
        numeric = numeric[:DIMENSIONS]
        whitening = torch.zeros(x.shape[1], max(len(numeric), 1), dtype=torch.float64)
        rows = x[torch.randperm(len(x), generator=generator(0))[:SAMPLE]].double()
        if numeric:
            variances, axes = torch.linalg.eigh(rows[:, numeric].T @ rows[:, numeric] / len(rows))
            whitening[numeric] = axes / (variances.clamp_min(0) + 0.01).sqrt()
        return cls.around(whitening, rows @ whitening)

    @classmethod
    def around(cls, whitening: Tensor, points: Tensor) -> "Support":
        """From rows that are already whitened."""
        parts = [points.numpy()[rows] for rows in clusters(points.numpy(), CLUSTERS)]
        centres = torch.from_numpy(np.array([own.mean(0) for own in parts], np.float32))
        spreads = torch.from_numpy(np.array([np.hypot(own.std(0), LEAST_SPREAD) for own in parts], np.float32))
        radius = MARGIN * _nearest(points, centres, spreads).quantile(0.99)
        return cls(whitening, centres, spreads, radius.clamp_min(LEAST_RADIUS))


def _nearest(points: Tensor, centres: Tensor, spreads: Tensor) -> Tensor:
    """Each point's distance from its nearest cluster."""
    centres, precisions = centres.double(), spreads.double() ** -2
    squares = points.square() @ precisions.T - 2 * points @ (centres * precisions).T
    return (squares + (centres.square() * precisions).sum(1)).amin(1).clamp_min(0).sqrt()
