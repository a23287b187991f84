"""Undoing each member's shrinkage in its linear part, so that effects are estimated without that bias.

Predictions gain from a prior that keeps all the slopes small together. An effect does not: where a column goes with
others, as a dose does with its confounders, that prior hands part of its effect to them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.sampling_error import SamplingError
from anchornet.model.problem import Problem
from anchornet.training.methods.neural.sampling_error import prior_precision
from anchornet.training.references import propagation
from anchornet.training.references.statistics import add_by_group, for_groups

ROUNDS, RETREATS = 5, 10
CHUNK, KEPT = 2**18, 2**24  # entries of z: at a time, and that are kept from one pass to the next
SLACK = 2.0  # nats by which a step may lower the likelihood, which leaves out the references' prior
FAIR_SHARE = 0.3  # of the gain that a step's slope promises, which it must deliver
SETTLED = 3.0  # a whole step's length in standard errors, over all terms
SLOPE_PRECISION = 1.0  # of the prior for effects: one sd of any one column may well move z by 1


def vague_precision(problem: Problem, columns: int) -> Tensor:
    """Of beta, for effects. Spreads and shapes keep their prior, without which they would chase single rows."""
    centres = torch.ones(problem.q, dtype=torch.bool)
    if problem.family.kind != "label":
        centres[1 : problem.p] = False
    precision = prior_precision(problem, columns).diagonal().view(-1, problem.q).clone()
    precision[1:, centres] = SLOPE_PRECISION
    return torch.diag(precision.flatten())


def loosening(problem: Problem, error: SamplingError) -> Tensor:
    """The root that takes the sampling error from the prior for predictions to the one for effects."""
    root, columns = error.root.flatten(0, 1), len(error.root) - 1
    eased = prior_precision(problem, columns) - vague_precision(problem, columns)
    values, vectors = torch.linalg.eigh(torch.eye(error.terms) - root.T @ eased @ root)
    return vectors / values.sqrt() @ vectors.T


@dataclass(frozen=True, eq=False)
class Fitted:
    """The members at all the training rows, a chunk at a time."""

    function: Anchored
    networks: Networks
    source: Source
    kept: dict[int, tuple[Tensor, Tensor | float]] = field(default_factory=dict)

    @property
    def problem(self) -> Problem:
        return self.function.problem

    def z(self, rows: Rows) -> Tensor:
        return self.networks.at(self.function, rows)[0].double()

    def parts(self, size: int) -> Iterator[tuple[Rows, Tensor, Tensor | float]]:
        """Rows with their z, and with what small groups add to their score there. Every call takes the same size."""
        for at, rows in enumerate(self.source.chunks(max(size, 16))):
            found = self.kept.get(at) or self._at(rows)
            if (at + 1) * found[0].numel() <= KEPT:
                self.kept[at] = found
            yield rows, *found

    def scores(self, size: int) -> Iterator[tuple[Rows, Tensor]]:
        return ((rows, self.problem.score(z, rows) + added) for rows, z, added in self.parts(size))

    def _at(self, rows: Rows) -> tuple[Tensor, Tensor | float]:
        problem, (z, loading) = self.problem, self.networks.at(self.function, rows)
        if loading is None or not propagation.applies(problem):
            return z.double(), 0.0
        variance = (propagation.centres(problem, rows) @ loading.double()).square().sum(-1)
        score = problem.score(z, rows)
        found = propagation.matched(problem, rows, z, variance, score, problem.information(z, rows, score))[0]
        return z.double(), found - score


def correction(fitted: Fitted, error: SamplingError) -> Tensor:
    """The e of the loosened sampling error that fits all the rows best, for each member, by Newton's method."""
    problem, networks, root = fitted.problem, fitted.networks, error.root.flatten(0, 1)
    prior = root.T @ vague_precision(problem, len(error.root) - 1) @ root
    spread = for_groups(problem.factors, networks.spread.double())
    group_precision = torch.where(spread > 0, spread, torch.inf) ** -2

    def measured(e: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's log likelihood, and its next step."""
        taken_back, slopes = (torch.einsum("iqt,mt->miq", own, e) for own in (error.coupling, error.root))
        value, step, of_groups = e.new_zeros(len(e)), -e @ prior, group_precision * (taken_back - networks.mean)
        for rows, z, added in fitted.parts(CHUNK // (len(e) * problem.q)):
            x = error.regressors(rows)
            move = x @ slopes - (0.0 if rows.group is None else taken_back[:, rows.group].sum(2))
            score = (problem.score(z + move, rows) + added) * rows.weight[:, None]
            value += (problem.log_likelihood(z + move, rows) + (added * move).sum(-1)) @ rows.weight
            step += (x.T @ score).flatten(1) @ root
            add_by_group(of_groups, score, rows.group, dim=1)
        return value, step - torch.einsum("mgq,gqt->mt", of_groups, error.coupling)

    e = root.new_zeros(len(networks), error.terms)
    value, step = measured(e)
    for _ in range(ROUNDS):
        length = torch.ones_like(e[:, :1])
        for _ in range(RETREATS):
            reached, onward = measured(e + length * step)
            good = reached >= value - SLACK + FAIR_SHARE * (length * step.square()).sum(1)
            if good.all():
                break
            length = torch.where(good[:, None], length, length / 4)
        settled = (step.norm(dim=1) < SETTLED) & (length[:, 0] == 1)
        e = torch.where(good[:, None], e + length * step, e)
        value, step = reached.where(good, value), onward.where(good[:, None], 0.0)
        if 2 * settled.sum() > len(networks):  # most of the members
            break
    return e
