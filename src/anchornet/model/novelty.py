"""How strange a row is, as the share of the training table that is less so."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.encoder import Encoder, Encoding
from anchornet.features.support import Support
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.problem import Problem

STEPS = 100  # between the quantiles that are kept
TIED = 1e-3  # a strangeness within which rows count as alike, since networks may run in float32
FLOORS = (0.1, 1e-3)  # of a distance in spreads, and of a disagreement on the scale of z. Less than that is as none
LEAST_SD = 0.1  # of the logarithm of either, in a table whose rows hardly differ in it


def measures(problem: Problem, distance: Tensor, marginals: Marginals) -> Tensor:
    """(rows, 2): the logarithms of each row's distance from the clusters, and of its members' disagreement."""
    first = marginals.mean[..., 0] / problem.unit[0]
    disagreement = marginals.weights @ (first - marginals.weights @ first).square()
    return (
        torch.stack([distance.square(), disagreement], 1) + torch.tensor(FLOORS, dtype=torch.float64) ** 2
    ).log() / 2


@dataclass(frozen=True, eq=False)
class Novelty:
    """A row's strangeness is the greater of its `measures`, each standardised."""

    centres: Tensor
    sds: Tensor
    quantiles: Tensor  # of the strangeness of rows that the clusters were not made from

    @classmethod
    def of(cls, found: Tensor) -> "Novelty":
        """From the `measures` of such rows."""
        found = found if found[:, -1].std(correction=0) > LEAST_SD else found[:, :1]  # one member never disagrees
        bare = cls(found.mean(0), found.std(0, correction=0).clamp_min(LEAST_SD), found.new_zeros(0))
        levels = torch.linspace(0, 1, STEPS + 1, dtype=torch.float64)
        return cls(bare.centres, bare.sds, bare._strangeness(found).quantile(levels))

    @classmethod
    def of_distances(cls, distances: Tensor) -> "Novelty":
        """For a fit whose rows are gone, and with them its members' disagreement about those."""
        return cls.of(distances.square().add(FLOORS[0] ** 2).log()[:, None] / 2)

    def share(self, found: Tensor) -> Tensor:
        passed = (self._strangeness(found)[:, None] - self.quantiles[:-1]) / (self.quantiles.diff() + TIED)
        return passed.clamp(0, 1).mean(1)

    def _strangeness(self, found: Tensor) -> Tensor:
        return ((found[:, : len(self.sds)] - self.centres) / self.sds).amax(1)


def reasons(encoder: Encoder, support: Support, encoding: Encoding, cluster: Tensor) -> np.ndarray:
    """Each row's strangest column. One that is unlike any in training comes first, and of those a date last."""
    x, blocks = encoding.rows.x, encoder.blocks
    found = (
        encoder.terms_of_inputs[support.furthest_input(x, cluster).numpy()]
        if encoder.numeric
        else np.full(len(x), None)
    )
    if encoding.outside:
        dates = {item.term.name for item in blocks if isinstance(item, NumberBlock) and item.date}
        for name in reversed(sorted(encoding.outside, key=dates.__contains__)):
            found[encoding.outside[name]] = name
    return found
