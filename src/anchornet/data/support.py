"""Whether a row lies among the training rows, judged on all numeric columns at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.runtime import generator

LANDMARKS = 1_000
DIMENSIONS = 64


@dataclass(frozen=True)
class Support:
    """A row is outside when it is further from every landmark than almost any training row is from its nearest.

    Distances are whitened, so that breaking a correlation counts even when each column alone is in range.
    """

    whitening: Tensor  # (inputs, dimensions), zero for inputs that are not numbers
    landmarks: Tensor  # (landmarks, dimensions)
    radius: Tensor

    def outside(self, x: Tensor) -> Tensor:
        nearest = [
            torch.cdist(chunk.double() @ self.whitening, self.landmarks).amin(1) if len(chunk) else chunk.sum(1)
            for chunk in x.split(4096)
        ]
        return torch.cat(nearest) > self.radius

    @classmethod
    def learn(cls, x: Tensor, numeric: list[int]) -> "Support":
        numeric = numeric[:DIMENSIONS]
        whitening = torch.zeros(x.shape[1], max(len(numeric), 1), dtype=torch.float64)
        rows = x[torch.randperm(len(x), generator=generator(0))[: 5 * LANDMARKS]].double()
        if numeric:
            variances, axes = torch.linalg.eigh(rows[:, numeric].T @ rows[:, numeric] / len(rows))
            whitening[numeric] = axes / (variances.clamp_min(0) + 0.01).sqrt()
        points = torch.unique(rows @ whitening, dim=0)
        points = points[torch.randperm(len(points), generator=generator(1))]
        distances = torch.cdist(points, points[:LANDMARKS]).fill_diagonal_(torch.inf).amin(1)
        if len(points) == 1:  # it has no neighbour
            distances.zero_()
        return cls(whitening, points[:LANDMARKS].clone(), (1.2 * distances.quantile(0.99)).clamp_min(0.5))
