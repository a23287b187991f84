"""Whether a row lies among the training rows, judged on all numeric columns at once."""

from dataclasses import dataclass, replace
from functools import cached_property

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
        return self.nearest(x)[0] > self.radius

    def nearest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's distance from its nearest cluster, and that cluster."""
        found = [self._squares(chunk.double() @ self.whitening).min(1) for chunk in x.split(ROWS)]
        return torch.cat([own.values for own in found]).clamp_min(0).sqrt(), torch.cat([own.indices for own in found])

    def furthest_input(self, x: Tensor, cluster: Tensor) -> Tensor:
        """The one whose change alone would bring each row nearest to its cluster."""
        centres, precisions, _ = self._terms
        pulls = ((x.double() @ self.whitening - centres[cluster]) * precisions[cluster]) @ self.whitening.T
        return (pulls.square() / (precisions[cluster] @ self.whitening.square().T).clamp_min(1e-300)).argmax(1)

    def among_centres(self) -> Tensor:
        """Each centre's distance from the nearest other cluster."""
        squares = self._squares(self.centres.double()).fill_diagonal_(torch.inf)
        return squares.amin(1).clamp_min(0).sqrt().nan_to_num(posinf=0.0)

    @cached_property
    def _terms(self) -> tuple[Tensor, Tensor, Tensor]:
        centres, precisions = self.centres.double(), self.spreads.double() ** -2
        return (
            centres,
            precisions,
            torch.cat(
                [precisions, -2 * centres * precisions, (centres.square() * precisions).sum(1, keepdim=True)], 1
            ).T,
        )

    def _squares(self, points: Tensor) -> Tensor:
        """(points, clusters)"""
        terms = self._terms[2]
        return torch.addmm(terms[-1], torch.cat([points.square(), points], 1), terms[:-1])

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
        bare = cls(whitening, centres, spreads, torch.tensor(LEAST_RADIUS, dtype=torch.float64))
        return bare.reaching(MARGIN * bare._squares(points.double()).amin(1).clamp_min(0).sqrt())

    def reaching(self, distances: Tensor) -> "Support":
        """With a radius that holds at least almost all of these."""
        return replace(self, radius=self.radius.maximum(distances.quantile(0.99)))
