"""The sampling error of an ensemble's linear part, which the spread of its members does not show.

Members share most of their rows, so they agree more than refits on new data would. A Laplace approximation for a term
[1, x] beta added to the fit supplies that error, with the references integrated out.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.methods import sandwich
from anchornet.methods.holdout import GOLDEN
from anchornet.methods.model import Members, Model, member_at

MAX_TERMS, MAX_GROUP_TERMS = 600, 2**24
ROUNDS, RETREATS = 5, 10


@dataclass(frozen=True)
class Drift:
    """z moves by factor(rows) @ e, with e standard normal and shared by all rows."""

    root: Tensor  # (1 + columns, q, terms)
    pull: Tensor  # (groups, q, terms): the part that a seen group's reference takes back
    correction: Tensor  # (members, terms): the e that undoes each member's shrinkage

    def factor(self, batch: Batch) -> Tensor:
        """(..., rows, q, terms)."""
        factor = self.root[0] + torch.tensordot(batch.x[..., : len(self.root) - 1].double(), self.root[1:], 1)
        if batch.group is None:
            return factor
        seen = (batch.group < len(self.pull))[..., None, None]
        return factor - self.pull[batch.group.clamp_max(len(self.pull) - 1)] * seen

    @classmethod
    def learn(cls, model: Model, members: Members, shares: Tensor, source: Source, most_rows: int) -> "Drift":
        problem, q, count = model.problem, model.problem.q, len(shares)
        terms = min(MAX_TERMS, MAX_GROUP_TERMS // (q * max(problem.groups, 1)))
        columns = max(0, min(problem.inputs * model.has_a, terms // q - 1))
        rows, size = source.subset(most_rows), (1 + columns) * q
        scale = source.weight / float(rows.weight.sum())
        precision = torch.zeros(1 + columns, q, 1 + columns, q, dtype=torch.float64)
        cross = precision.new_zeros(problem.groups, 1 + columns, q, q)
        for batch in rows.chunks(max(16, min(2 * model.chunk_rows(count), 2**22 // (size * q)))):
            z = members.moments(members.parts(model, batch.x), batch.group)[0].double()
            centre = _typical(z, shares) if problem.family.swaps_roles else torch.tensordot(shares, z, 1)
            information = problem.information(centre, batch, problem.score(centre, batch)).nan_to_num(0.0, 0.0, 0.0)
            x = torch.cat([torch.ones(len(batch), 1), batch.x[:, :columns]], 1).double()
            weighted = (scale * batch.weight[:, None] * x)[..., None, None] * information[:, None]
            precision += torch.einsum("nijk,nl->ijlk", weighted, x)
            if batch.group is not None:
                cross.index_add_(0, batch.group, weighted)
        spread = torch.diag(shares @ members.spread.double())
        response = spread @ torch.linalg.solve(
            spread @ cross[:, 0] @ spread + torch.eye(q), spread.expand(len(cross), q, q)
        )
        cross = cross.flatten(1, 2)
        pull = response @ cross.mT
        free = torch.cat([torch.ones(1, q), problem.varies.expand(columns, q)]).flatten().double()
        precision = precision.view(size, size) - torch.einsum("gaq,gqb->ab", cross, pull)
        values, vectors = torch.linalg.eigh(free[:, None] * precision * free + _prior(columns, q))
        root = free[:, None] * vectors / values.clamp_min(0.25).sqrt()
        return cls(root.view(1 + columns, q, size), pull @ root, root.new_zeros(count, size))

    def excess(self, model: Model, members: Members, shares: Tensor, source: Source) -> Tensor:
        """What sampling weights add to the variance of e."""
        rows, total = source.subset(sandwich.ROWS), self.root.new_zeros(())
        for batch in rows.chunks(max(16, min(model.chunk_rows(len(shares)), 2**22 // self.root[0].numel()))):
            z = members.moments(members.parts(model, batch.x), batch.group)[0].double()
            centre = _typical(z, shares) if model.problem.family.swaps_roles else torch.tensordot(shares, z, 1)
            total = total + sandwich.excess(model.problem, batch, centre, self.factor(batch))
        return total * source.rows / len(rows)

    def with_variance(self, variance: Tensor) -> "Drift":
        root = sandwich.root(variance)
        correction = self.correction @ torch.linalg.pinv(root, hermitian=True)
        return Drift(self.root @ root, self.pull @ root, correction)

    def corrected(self, model: Model, members: Members, rows: Batch) -> "Drift":
        """Newton's method for each member's linear term, on all the training rows."""
        problem, root = model.problem, self.root.flatten(0, 1)
        chunks = rows.chunks(2 * model.chunk_rows(len(members.weights)))
        z = torch.cat([members.moments(members.parts(model, c.x), c.group)[0] for c in chunks], 1).double()
        x = torch.nn.functional.pad(rows.x[:, : len(self.root) - 1].double(), (1, 0), value=1.0)
        e, prior = torch.zeros_like(self.correction), root.T @ _prior(len(self.root) - 1, problem.q) @ root
        spread = members.spread.double()[:, None]
        precision = torch.where(spread > 0, spread, torch.inf) ** -2
        for _ in range(ROUNDS):
            score = problem.score(z, rows) * rows.weight[:, None]
            step = (x.T @ score).flatten(1) @ root - e @ prior
            if rows.group is not None:
                deviation = members.mean - torch.einsum("gqt,mt->mgq", self.pull, e)
                step -= torch.einsum("mgq,gqt->mt", (-precision * deviation).index_add(1, rows.group, score), self.pull)
            move = x @ torch.einsum("iqt,mt->miq", self.root, step)
            if rows.group is not None:
                move = move - torch.einsum("gqt,mt->mgq", self.pull, step)[:, rows.group]
            # The slack allows for the references' prior, which the likelihood leaves out.
            least, size = problem.log_likelihood(z, rows) @ rows.weight - 2, torch.ones_like(e[:, :1])
            for _ in range(RETREATS):
                reached = problem.log_likelihood(z + size[..., None] * move, rows) @ rows.weight
                good = reached >= least + 0.3 * (size * step.square()).sum(1)
                if good.all():
                    break
                size = torch.where(good[:, None], size, size / 4)
            size = size * good[:, None]
            e, z = e + size * step, z + size[..., None] * move
            if step.norm(dim=1).median() < 3:  # in standard errors, over all terms
                break
        return replace(self, correction=e)


def _typical(z: Tensor, shares: Tensor) -> Tensor:
    """Each row's z from one member, taken in turn by their shares, for when the members' average fits nothing."""
    rows = torch.arange(z.shape[1])
    return z[member_at(shares, rows.double() * GOLDEN % 1), rows]


def _prior(columns: int, q: int) -> Tensor:
    return torch.diag(torch.tensor([0.25] * q + [columns] * (columns * q), dtype=torch.float64))
