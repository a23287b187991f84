"""The sampling error of the networks' linear part, by a Laplace approximation for a term [1, x] beta added to the fit.

The references are integrated out. beta is `root` @ e, with e standard normal and shared by all rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.methods.inference import sandwich
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.networks import Networks, member_at
from anchornet.methods.references import Cells, Elimination, Precision, add_by_group, at_rows
from anchornet.runtime import GOLDEN

MAX_TERMS = 600  # of beta; inputs beyond them get none
MAX_GROUP_TERMS = 2**24  # groups x q x terms
CELLS = 2**21  # rows x q x terms, at a time
INTERCEPT_PRECISION = 0.25  # of its prior: an sd of 2 on the scale of z


@dataclass(frozen=True, eq=False)
class SamplingError:
    root: Tensor  # (1 + columns, q, terms)
    coupling: Tensor  # (groups, q, terms): the part that a seen group's reference takes back

    @property
    def terms(self) -> int:
        return self.root.shape[-1]

    def regressors(self, batch: Batch) -> Tensor:
        return _regressors(batch, len(self.root) - 1)

    def factor(self, batch: Batch) -> Tensor:
        """z moves by this times e: (..., rows, q, terms)."""
        factor = torch.tensordot(self.regressors(batch), self.root, 1)
        return factor if batch.group is None else factor - at_rows(self.coupling, batch.group).sum(-3)

    def factors(self, batch: Batch) -> Iterator[Tensor]:
        """The same for a few rows at a time, since with many classes it is large."""
        return map(self.factor, batch.chunks(max(1, CELLS // self.root[0].numel())))

    @classmethod
    def learn(
        cls, function: Anchored, networks: Networks, shares: Tensor, source: Source, rows: int
    ) -> "SamplingError":
        """From the information of at most so many `rows`, scaled up to that of the source."""
        problem, q = function.problem, function.problem.q
        terms = min(MAX_TERMS, MAX_GROUP_TERMS // (q * max(problem.groups, 1)))
        columns = max(0, min(problem.inputs, terms // q - 1)) if function.has_a else 0
        sample, size = source.subset(rows), (1 + columns) * q
        scale = source.weight / float(sample.weight.sum())
        precision = torch.zeros(1 + columns, q, 1 + columns, q, dtype=torch.float64)
        cross = precision.new_zeros(problem.groups, 1 + columns, q, q)
        cells = Cells.of(problem, [sample])
        of_cells = precision.new_zeros(len(cells), q, q)
        for batch in sample.chunks(max(16, CELLS // (size * q))):
            centre = centre_of(function, networks, shares, batch)
            information = problem.information(centre, batch, problem.score(centre, batch))
            x = _regressors(batch, columns)
            weighted = (scale * batch.weight[:, None] * x)[..., None, None] * information[:, None]
            precision += torch.einsum("nijk,nl->ijlk", weighted, x)
            add_by_group(cross, weighted, batch.group)
            add_by_group(of_cells, weighted[:, 0], cells.position(batch.group))
        references = Precision(cells, of_cells, torch.tensordot(shares, networks.spread.double(), 1))
        groups = Elimination.of(references, cross.flatten(1, 2).mT)
        free = torch.cat([torch.ones(1, q), problem.varies.expand(columns, q)]).flatten().double()
        precision = free[:, None] * (precision.view(size, size) - groups.absorbed) * free
        values, vectors = torch.linalg.eigh(precision + prior_precision(columns, q))
        root = free[:, None] * vectors / values.clamp_min(INTERCEPT_PRECISION).sqrt()
        return cls(root.view(1 + columns, q, size), groups.coupling @ root)

    def excess(self, function: Anchored, networks: Networks, shares: Tensor, source: Source) -> Tensor:
        """What sampling weights add to the variance of e."""
        rows, total = source.subset(sandwich.ROWS), self.root.new_zeros(self.terms, self.terms)
        for batch in rows.chunks(max(16, CELLS // self.root[0].numel())):
            centre = centre_of(function, networks, shares, batch)
            total += sandwich.excess(function.problem, batch, centre, self.factor(batch))
        return total * source.rows / len(rows)

    def times(self, root: Tensor) -> "SamplingError":
        """With `root` @ e in place of e."""
        return SamplingError(self.root @ root, self.coupling @ root)


def prior_precision(columns: int, q: int) -> Tensor:
    """Of beta. The slopes' prior gives their sum over the columns a variance of 1."""
    return torch.diag(torch.tensor([INTERCEPT_PRECISION] * q + [columns] * (columns * q), dtype=torch.float64))


def _regressors(batch: Batch, columns: int) -> Tensor:
    x = batch.x if batch.regressors is None else batch.regressors
    return torch.nn.functional.pad(x[..., :columns].double(), (1, 0), value=1.0)


def centre_of(function: Anchored, networks: Networks, shares: Tensor, batch: Batch) -> Tensor:
    """The members' average z. Where that fits nothing, each row takes its z from one member, by their shares."""
    z = networks.at(function, batch)[0].double()
    if not function.problem.family.swaps_roles:
        return torch.tensordot(shares, z, 1)
    rows = torch.arange(len(batch))
    return z[member_at(shares, rows.double() * GOLDEN % 1), rows]
