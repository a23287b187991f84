"""Whether a row lies among the training rows, judged on all numeric columns at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.runtime import generator

LANDMARKS = 1_000
DIMENSIONS = 64
ROWS = 128  # at a time, whose distances stay in the cache


@dataclass(frozen=True)
class Support:
    """A row is outside when it is further from every landmark than almost any training row is from its nearest.

    Distances are whitened, so that breaking a correlation counts even when each column alone is in range.
    """

    whitening: Tensor  # (inputs, dimensions), zero for inputs that are not numbers
    landmarks: Tensor  # (landmarks, dimensions)
    radius: Tensor

    def outside(self, x: Tensor) -> Tensor:
        return _nearest(x, self.whitening, self.landmarks) > self.radius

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
        landmarks, identity = points[:LANDMARKS], torch.eye(points.shape[1], dtype=points.dtype)
        apart = torch.cdist(landmarks, landmarks).fill_diagonal_(torch.inf).amin(1)
        distances = torch.cat([apart, _nearest(points[LANDMARKS:], identity, landmarks)])
        if len(points) == 1:  # it has no neighbour
            distances.zero_()
        return cls(whitening, landmarks.clone(), (1.2 * distances.quantile(0.99)).clamp_min(0.5))


def _nearest(x: Tensor, whitening: Tensor, landmarks: Tensor) -> Tensor:
    """Each row's distance from its nearest landmark."""
    squares, found = landmarks.square().sum(1), []
    for chunk in x.split(ROWS):
        points = chunk.double() @ whitening
        found.append(torch.addmm(squares, points, landmarks.T, alpha=-2).amin(1) + points.square().sum(1))
    return torch.cat(found).clamp_min(0).sqrt()
