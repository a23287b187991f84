"""A Laplace approximation of the networks' sampling error, with the references integrated out."""

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks, member_at
from anchornet.model.predictors.neural.sampling_error import CELLS, SamplingError, linear_regressors
from anchornet.model.problem import Problem
from anchornet.runtime import GOLDEN
from anchornet.training.methods import sandwich
from anchornet.training.references.elimination import Elimination
from anchornet.training.references.precision import Precision
from anchornet.training.references.statistics import Cells, add_by_group

MAX_TERMS = 600  # of beta. A table that would have more gets only the intercept, whatever the order of its columns
MAX_GROUP_TERMS = 2**24  # groups x q x terms
INTERCEPT_PRECISION = 0.25  # of its prior: an sd of 2 on the scale of z
# Times the precision, for a spread whose mere chance of being large would decide the mean.
FIRM_SPREAD = 30.0


def learn_sampling_error(
    function: Anchored, networks: Networks, shares: Tensor, source: Source, rows: int
) -> SamplingError:
    """From the information of at most so many `rows`, scaled up to that of the source."""
    problem, q = function.problem, function.problem.q
    terms = min(MAX_TERMS, MAX_GROUP_TERMS // (q * max(problem.groups, 1)))
    sample = source.subset(rows)
    columns = problem.inputs if sample.regressors is None else sample.regressors.shape[1]
    columns = columns if function.has_a and (1 + columns) * q <= terms else 0
    size = (1 + columns) * q
    scale = source.weight / float(sample.weight.sum())
    precision = torch.zeros(1 + columns, q, 1 + columns, q, dtype=torch.float64)
    cross = precision.new_zeros(problem.groups, 1 + columns, q, q)
    cells = Cells.of(problem, [sample])
    of_cells = precision.new_zeros(len(cells), q, q)
    for batch in sample.chunks(max(16, CELLS // (size * q))):
        centre = centre_of(function, networks, shares, batch)
        information = problem.information(centre, batch, problem.score(centre, batch))
        x = linear_regressors(batch, columns)
        weighted = (scale * batch.weight[:, None] * x)[..., None, None] * information[:, None]
        precision += torch.einsum("nijk,nl->ijlk", weighted, x)
        add_by_group(cross, weighted, batch.group)
        add_by_group(of_cells, weighted[:, 0], cells.position(batch.group))
    references = Precision(cells, of_cells, torch.tensordot(shares, networks.spread.double(), 1))
    groups = Elimination.of(references, cross.flatten(1, 2).mT)
    free = torch.cat([torch.ones(1, q), problem.varies.expand(columns, q)]).flatten().double()
    precision = free[:, None] * (precision.view(size, size) - groups.absorbed) * free
    values, vectors = torch.linalg.eigh(precision + prior_precision(problem, columns))
    root = free[:, None] * vectors / values.clamp_min(INTERCEPT_PRECISION).sqrt() @ vectors.T  # see symmetric_root
    return SamplingError(root.view(1 + columns, q, size), groups.coupling @ root)


def sampling_excess(
    error: SamplingError, function: Anchored, networks: Networks, shares: Tensor, source: Source
) -> Tensor:
    """What sampling weights or units add to the variance of e."""

    def moments(batch: Rows) -> tuple[Tensor, Tensor]:
        return centre_of(function, networks, shares, batch), error.factor(batch)

    return sandwich.excess(function.problem, source, moments, max(16, CELLS // error.root[0].numel()))


def prior_precision(problem: Problem, columns: int) -> Tensor:
    """Of beta. The slopes' prior gives their sum over the columns a variance of 1."""
    firmer = torch.where(problem.spreads & problem.family.mean_follows_spread, FIRM_SPREAD, 1.0).double()
    return torch.diag(torch.cat([torch.full_like(firmer, INTERCEPT_PRECISION), (columns * firmer).repeat(columns)]))


def centre_of(function: Anchored, networks: Networks, shares: Tensor, batch: Rows) -> Tensor:
    """The members' average z. Where that fits nothing, each row takes its z from one member, by their shares."""
    z = networks.at(function, batch)[0].double()
    if not function.problem.family.swaps_roles:
        return torch.tensordot(shares, z, 1)
    rows = torch.arange(len(batch))
    return z[member_at(shares, rows.double() * GOLDEN % 1), rows]
