"""The stage that moves a row towards what the networks left unexplained in the training rows nearest to it.

It is kriging from a few neighbours (Datta et al., arXiv:1406.7343), under an exponential kernel.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from anchornet.features.bends import Bends
from anchornet.features.rows import Rows
from anchornet.model.model import Model, Prediction, Query, Stage

COUNT = 16  # of neighbours. Twice as many gain little, at four times the cost
DISTANCES = 2**22  # at a time


class Move(NamedTuple):
    shift: Tensor  # (rows, q)
    factor: Tensor  # (rows, 1)

    def of(self, members: Tensor, centre: Tensor) -> Tensor:
        return centre + self.shift + self.factor * (members - centre)


@dataclass(frozen=True, eq=False)
class Kriging:
    metric: Tensor  # (inputs, inputs): takes the points to where the kernel's length scale is 1
    nugget: Tensor  # the residuals' noise, over their signal
    gain: Tensor  # on the kriged residual
    # Each of these has a line for where the neighbours say nothing, and one for where they say all.
    spreads: Tensor  # (2, q): added to z
    disagreement: Tensor  # (2, 1): the log of a factor on the members' distances from their mean

    def nearest(self, points: Tensor, training: Tensor) -> Tensor:
        """(points, COUNT or fewer): their places among the training points."""
        scaled, count = training @ self.metric, min(COUNT, len(training))
        chunks = (points @ self.metric).split(max(1, DISTANCES // len(training)))
        half = scaled.square().sum(1) / 2
        return torch.cat([torch.addmm(-half, own, scaled.T).topk(count, sorted=False).indices for own in chunks])

    def move(self, points: Tensor, neighbours: Tensor, residuals: Tensor, weights: Tensor) -> Move:
        """The last three have an entry for each point and each of its neighbours."""
        apart = (neighbours - points[:, None]) @ self.metric
        products = apart @ apart.mT
        squares = products.diagonal(0, 1, 2)
        among, towards = _kernel(squares[:, None] + squares[..., None] - 2 * products), _kernel(squares)
        shares = torch.linalg.solve(among + torch.diag_embed(self.nugget / weights), towards)
        moved, explained = self.gain * (shares[..., None] * residuals).sum(1), (shares * towards).sum(1, keepdim=True)
        padded = torch.nn.functional.pad(moved, (0, self.spreads.shape[1] - moved.shape[1]))
        spread, disagreement = (torch.lerp(own[0], own[1], explained) for own in (self.spreads, self.disagreement))
        return Move(padded + spread, disagreement.exp())


@dataclass(frozen=True, eq=False)
class Neighbours(Stage):
    title: ClassVar[str] = "nearest neighbours"
    keeps_rows: ClassVar[bool] = True

    kriging: Kriging
    bends: Bends
    x: Tensor  # (rows, inputs), of the training rows
    residuals: Tensor  # (rows, leading entries of z)
    weights: Tensor

    @cached_property
    def points(self) -> Tensor:
        return self.bends.straightened(self.x.double())

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found, points = before.run(rows, query), self.bends.straightened(rows.x.double())
        near = self.kriging.nearest(points, self.points)
        move = self.kriging.move(points, self.points[near], self.residuals[near], self.weights[near])
        # About the mean of a few draws, a row's draws would not be independent.
        centre = found.latent.centre if query.draws is None else before.latent(rows).centre
        components = found.components and found.components | {"additive": found.components["additive"] + move.shift}
        return found._replace(
            latent=found.latent._replace(mean=move.of(found.latent.mean, centre)), components=components
        )

    def for_effects(self) -> None:
        return None


def _kernel(squares: Tensor) -> Tensor:
    """The root has no gradient at exactly 0."""
    return (-(squares.clamp_min(0) + 1e-9).sqrt()).exp()
