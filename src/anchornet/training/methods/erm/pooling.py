"""Partial pooling for fitted networks: Gaussian references and empirical Bayes, by one Newton pass over the rows.

The intercept and its linear term are solved for in the same step. Descent alone would hardly learn the slope of a
column that varies mostly between groups: with the references held still, any change of it spoils their fit.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import times
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks
from anchornet.runtime import generator
from anchornet.threads import side_by_side
from anchornet.training.references import propagation
from anchornet.training.references.elimination import Elimination
from anchornet.training.references.precision import Precision, conditional_root
from anchornet.training.references.spread import determined, hastened, largest, mackay
from anchornet.training.references.statistics import Cells, add_by_group, by_factor, for_groups

STEP = 1.5  # the furthest that one pass moves z, since it trusts a quadratic model of the likelihood
GROWTH = 2.0  # and the most that it multiplies the spread by
SPREAD_RANGE = (0.3, 10.0)  # that s may always reach in one pass, and that it never exceeds
SPREAD_PRIOR = 2.0  # the scale of a half-normal prior, which holds s where the data say little, as for a mixture
SURPRISE = 3.0  # standard deviations of a row's score, beyond which Fisher's information is too small for a step
INTERCEPT_PRECISION = 0.1  # of a vague prior on its step
SLOPE_VARIANCES = (1e-5, 10.0)  # the range of the variance that a parameter's slopes share
LEAST_START = 0.01  # of that variance in each pass, so that slopes which were shrunk to nothing can return
KEPT_OUTPUTS = 2**24  # of the trunks, which further passes then need not evaluate
SLOPE_ROUNDS = 3  # of updating it


class Manner(NamedTuple):
    bend: float  # how much of the difference that b and W make between a reference and the intercept is heeded
    least_spread: float


# In training a can make up for what the intercept cannot. So the references are centred as if b and W hardly acted,
# which keeps the components apart; and s is kept from zero, from which it could not return once the networks improve.
IN_TRAINING = Manner(bend=0.03, least_spread=0.03)
FINAL = Manner(bend=1.0, least_spread=1e-3)


class Sums(NamedTuple):
    """The expected score and information, of the references and of the (1 + linear inputs) x q shared terms."""

    score: Tensor  # (members, groups, q)
    information: Tensor  # (members, cells, q, q)
    shared_score: Tensor  # (members, terms)
    gram: Tensor  # (members, terms, terms)
    cross: Tensor  # (members, groups, q, terms)


class Gathered(NamedTuple):
    """Of each member at each row."""

    jacobian: Tensor  # d z / d r
    score: Tensor  # in z, with the row's weight
    information: Tensor


@dataclass(frozen=True)
class Pooling:
    function: Anchored
    cells: Cells
    weigh: Callable[[Rows], Tensor]  # each member's row weights
    counted: Tensor  # (members, groups): those that decide s
    manner: Manner
    trunks: dict[int, Tensor | None] = field(default_factory=dict)  # by chunk. Every call must have the same trunks

    def __call__(self, networks: Networks, batches: Iterable[Rows]) -> Networks:
        """Raise the variational bound in the references, their spread, and the shared terms, which go to `offsets`."""
        function, factors = self.function, self.cells.factors
        sums, old, spread = self.sums(networks, batches), networks.mean.double(), networks.spread.double()
        most = (GROWTH * spread).clamp(*SPREAD_RANGE).minimum(largest(function.problem).to(spread))
        slopes = function.intercept.coefficients(function.weights(networks.weights)) + networks.offsets[:, 1:]

        def given(spread: Tensor) -> tuple[Tensor, Precision, Tensor]:
            """The spread within its bounds, the precision under it, and the gradient in the references."""
            spread = spread.clamp_min(self.manner.least_spread).minimum(most) * function.problem.varies.to(spread)
            precision = Precision(self.cells, sums.information, spread, rough=True)
            return spread, precision, sums.score - old / self.prior_variance(spread)

        spread, precision, gradient = given(spread)
        (coupling, absorbed), move = Elimination.of(precision, sums.cross), precision.times(gradient)
        pull = sums.shared_score - times(sums.cross.flatten(1, 2).mT, move.flatten(1))
        shift, root = self.shared_step(sums.gram - absorbed, pull, slopes.double())
        shift = _shortened(shift, sums.gram)
        mean = old + move - _moved(coupling, shift)
        variance = precision.variances + (coupling.flatten(1, 2) @ root).square().sum(-1).view_as(old)
        freedom = determined(factors, variance, self.prior_variance(spread), self.counted[..., None])
        squares = by_factor(factors, mean.square() * self.counted[..., None])
        found = mackay(squares, freedom + (spread / SPREAD_PRIOR).square())
        if propagation.applies(function.problem):
            shares = (1 - variance / self.prior_variance(spread)) * self.counted[..., None]
            found = found.where(function.problem.spreads.to(found.device), hastened(factors, shares, spread**2, found))
        spread = found.sqrt()

        spread, precision, gradient = given(spread)
        move = precision.times(gradient - _moved(sums.cross, shift))
        return replace(
            networks,
            offsets=networks.offsets + shift.float(),
            spread=spread.float(),
            mean=(old + move.clamp(-STEP, STEP)).float(),
            root=precision.independent_root.float(),
        )

    def prior_variance(self, spread: Tensor) -> Tensor:
        """Of each group. A constant parameter has a root of 0, which cancels whatever stands here."""
        return for_groups(self.cells.factors, spread.clamp_min(self.manner.least_spread).square())

    def shared_step(self, information: Tensor, score: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """Newton's step, (members, 1 + inputs, q), and a root of its covariance. Each parameter's slopes share a
        learnt variance, and a constant parameter is left to the descent.
        """
        start = torch.nn.functional.pad(slopes, (0, 0, 1, 0))  # the intercept's prior is about where it stands
        free = self.function.problem.varies.to(start).expand_as(start[0]).flatten()
        information = information * free * free[:, None]
        variance = (slopes.square().sum(1, keepdim=True) / max(slopes.shape[1], 1)).clamp_min(LEAST_START)
        for _ in range(SLOPE_ROUNDS):
            prior = torch.cat([torch.full_like(variance, 1 / INTERCEPT_PRECISION), variance.expand_as(slopes)], 1)
            root = free[:, None] * conditional_root(information, prior.flatten(1).sqrt())
            step = times(root, times(root.mT, score - (start / prior).flatten(1))).view_as(start)
            freedom = (1 - root.square().sum(-1).view_as(start) / prior)[:, 1:].sum(1, keepdim=True)
            variance = mackay((start + step)[:, 1:].square().sum(1, keepdim=True), freedom).clamp(*SLOPE_VARIANCES)
        return step, root

    def sums(self, networks: Networks, batches: Iterable[Rows]) -> Sums:
        function, (members, groups, q) = self.function, networks.mean.shape
        inputs, random = 1 + len(function.linear), generator(0)
        shapes = (groups, q), (len(self.cells), q, q), (inputs, q), (q, q, inputs, inputs), (groups, q, inputs, q)
        totals = Sums(*(networks.mean.new_zeros(members, *shape, dtype=torch.float64) for shape in shapes))
        for at, batch in enumerate(batches):
            x = torch.nn.functional.pad(batch.x[:, function.linear].double(), (1, 0), value=1.0)
            add = self._add_fused if networks.is_fused(function) else self._add
            shared_score, gram = add(totals, self._of_rows(networks, at, batch, random), x, batch)
            totals.shared_score.add_(x.T @ shared_score)
            totals.gram.add_((gram.flatten(2).mT @ (x[:, :, None] * x[:, None]).flatten(1)).view_as(totals.gram))
        return totals._replace(
            shared_score=totals.shared_score.flatten(1),
            gram=totals.gram.permute(0, 3, 1, 4, 2).reshape(members, inputs * q, -1),
            cross=totals.cross.flatten(-2),
        )

    def _of_rows(self, networks: Networks, at: int, batch: Rows, random: torch.Generator) -> Gathered:
        function, problem = self.function, self.function.problem
        assert batch.group is not None
        trunk = self.trunks[at] if at in self.trunks else networks.trunk(function, batch.x)
        if trunk is not None and (at + 1) * trunk.numel() <= KEPT_OUTPUTS:
            self.trunks[at] = trunk
        outputs, (mean, root) = networks.outputs(function, batch.x, trunk), networks.reference(batch.group)
        # Two opposite draws carry the reference's variance into the score, or small groups' scales would collapse.
        signs = (2 * torch.randint(2, (len(batch), root.shape[-1]), generator=random) - 1).to(root)
        centre, own = outputs.linearised(mean)
        noise = _applied(own, _applied(root, signs))
        score = problem.score(torch.stack([centre + noise, centre - noise]), batch).mean(0)
        fisher, weight = problem.information(centre, batch, score), self.weigh(batch)[..., None]
        if propagation.applies(problem):
            variance = (propagation.centres(problem, batch) @ (own @ root).double()).square().sum(-1)
            found, fisher = propagation.matched(problem, batch, centre, variance, problem.score(centre, batch), fisher)
            score = torch.where(problem.spreads.to(score.device), score, found)
        surprise = (score.square() / fisher.diagonal(0, -2, -1).clamp_min(1e-12)).unbind(-1)
        excess = (reduce(torch.maximum, surprise).sqrt() / SURPRISE).clamp_min(1)[..., None]
        return Gathered(own, weight * score, (weight * excess)[..., None] * fisher)

    def _add(self, totals: Sums, rows: Gathered, x: Tensor, batch: Rows) -> tuple[Tensor, Tensor]:
        """To the groups' sums. Gives each row's score and information for the intercept, which b and W spare."""
        own, score, fisher = rows.jacobian.double(), rows.score, rows.information
        shared = own.lerp(torch.eye(own.shape[-1]).to(own), self.manner.bend)
        pulled = fisher @ shared
        add_by_group(totals.score, times(own.mT, score), batch.group, dim=1)
        add_by_group(totals.information, own.mT @ fisher @ own, self.cells.position(batch.group), dim=1)
        add_by_group(totals.cross, (own.mT @ pulled)[..., None, :] * x[:, None, :, None], batch.group, dim=1)
        return times(shared.mT, score), shared.mT @ pulled

    def _add_fused(self, totals: Sums, rows: Gathered, x: Tensor, batch: Rows) -> tuple[Tensor, Tensor]:
        from anchornet.training.methods.neural.fused.pooling import add_rows  # numba is slow to import

        own, score, fisher = (part.contiguous().numpy() for part in rows)
        places = [np.ascontiguousarray(part) for part in (x, batch.group, self.cells.position(batch.group))]
        shared_score, gram = np.empty_like(score), np.empty_like(fisher)

        def add(m: int) -> None:
            sums = totals.score[m].numpy(), totals.information[m].numpy(), totals.cross[m].numpy()
            room = np.empty((3, *fisher.shape[2:]))
            add_rows(own[m], score[m], fisher[m], self.manner.bend, *places, sums, (shared_score[m], gram[m]), room)

        side_by_side(add, range(len(score)))
        return torch.from_numpy(shared_score), torch.from_numpy(gram)


def _applied(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Column by column, which for so few is several times as fast as a product or a sum over the last axis."""
    columns = zip(matrices.unbind(-1), vectors.unbind(-1), strict=True)
    return reduce(torch.add, (column * entry[..., None] for column, entry in columns))


def _moved(matrices: Tensor, shift: Tensor) -> Tensor:
    """Each group's (q, terms) matrix times the shift. Broadcasting would copy that for every group."""
    return times(matrices.flatten(1, 2), shift.flatten(1)).view(matrices.shape[:3])


def _shortened(shift: Tensor, gram: Tensor) -> Tensor:
    """So that it moves no parameter by more than STEP, in its rms over the rows as they inform it."""
    blocks = gram.view(len(shift), *shift.shape[1:], *shift.shape[1:]).diagonal(0, 2, 4)
    squares = torch.einsum("miq,mijq,mjq->mq", shift, blocks, shift) / blocks[:, 0, 0].clamp_min(1e-12)
    return shift / (squares.amax(1).clamp_min(0).sqrt() / STEP).clamp_min(1)[:, None, None]
