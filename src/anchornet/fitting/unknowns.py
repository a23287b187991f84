"""What a fit cannot know: an unseen level, a gap where training had none, and the noise of a table with few rows.

For the first two the posterior is evaluated at stand-ins, taken from the training rows, and their differences join the
row's uncertainty. So a column that matters widens the interval, and one that does not leaves it alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import MISSING_NOW, Batch, lottery
from anchornet.data.encoding.design import Design
from anchornet.data.encoding.inputs import STAND_INS
from anchornet.methods import Problem
from anchornet.methods.contract import Field, Fields
from anchornet.runtime import generator

ROWS = 64  # with unknown values, in one call of the posterior
FEW_ROWS = 20
PRIOR_ROWS = 2.0  # that vouch for a noise as large as the response's whole spread
T = TypeVar("T")


def caution(problem: Problem, rows: float) -> float:
    """The variance of z that each row gains where a few rows could have been fitted far too closely by chance.

    It is the prior's share of the degrees of freedom for the noise, times the variance that a fit without covariates
    would predict (Student's), and it fades out at FEW_ROWS. A family without a spread has no noise to underestimate.
    """
    if rows >= FEW_ROWS or not problem.spreads.any():
        return 0.0
    residual = max(rows - problem.inputs - 1, 0.0)
    student = (rows + 1) / max(rows - 3, 1.0)
    return PRIOR_ROWS / (PRIOR_ROWS + residual) * student * (1 - rows / FEW_ROWS)


@dataclass(frozen=True)
class Averaged:
    """A posterior's fields, averaged over the stand-ins of `Batch.unknown`."""

    posterior: Fields
    design: Design
    caution: float = 0.0

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    def loosened(self, groups: Tensor) -> "Averaged":
        return replace(self, posterior=self.posterior.loosened(groups))

    def field(self, batch: Batch) -> Field:
        """Each member's mixture over the stand-ins becomes the Gaussian with its moments."""
        return self._cautious(self._field(batch))

    def _field(self, batch: Batch) -> Field:
        field = self.posterior.field(batch)
        if batch.unknown is None:
            return field
        mean, covariance = field.mean.clone(), _per_row(field, len(batch)).clone()
        loading = None if field.loading is None else field.loading.clone()
        for rows, own in self._at_stand_ins(self.posterior.field, batch):
            means = own.mean.unflatten(1, (STAND_INS, -1))
            mean[:, rows] = means.mean(1)
            gaps = means - means.mean(1, keepdim=True)
            between = torch.einsum("m,mkni,mknj->nij", own.weights, gaps, gaps) / STAND_INS
            covariance[:, rows] = between + _per_row(own, means[0, ..., 0].numel()).unflatten(1, (STAND_INS, -1)).mean(
                1
            )
            if loading is not None and own.loading is not None:
                loading[:, rows] = own.loading.unflatten(1, (STAND_INS, -1)).mean(1)
        return Field(field.weights, mean, covariance, loading)

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        """Each draw takes one stand-in: the same for all the rows of an unseen level, and each gap its own."""
        field = self._cautious(self.posterior.paths(batch, count, seed))
        if batch.unknown is None:
            return field
        mean, draws = field.mean.clone(), torch.arange(count)[:, None]
        levels = batch.unknown.clamp_min(0).sum(1)
        names = torch.where(levels > 0, levels, batch.row)
        for rows, own in self._at_stand_ins(lambda part: self.posterior.paths(part, count, seed), batch):
            chosen = torch.from_numpy(lottery((names[rows] * count + draws).numpy(), seed) * STAND_INS).long()
            mean[:, rows] = own.mean[draws, chosen * len(rows) + torch.arange(len(rows))]
        return field._replace(mean=mean)

    def components(self, batch: Batch) -> dict[str, Tensor]:
        found = {name: values.clone() for name, values in self.posterior.components(batch).items()}
        if batch.unknown is not None:
            for rows, own in self._at_stand_ins(self.posterior.components, batch):
                for name, values in own.items():
                    found[name][rows] = values.unflatten(0, (STAND_INS, -1)).mean(0)
        return found

    def _cautious(self, field: Field) -> Field:
        if not self.caution:
            return field
        covariance = _per_row(field, field.mean.shape[1]).clone()
        covariance[..., 0, 0] += self.caution
        return field._replace(covariance=covariance)

    def _at_stand_ins(self, function: Callable[[Batch], T], batch: Batch) -> Iterator[tuple[Tensor, T]]:
        """The positions of some rows with unknown values, and the function at STAND_INS filled-in copies of them."""
        assert batch.unknown is not None
        for rows in batch.unknown.any(1).nonzero()[:, 0].split(ROWS):
            if len(rows):
                yield rows, function(self._filled(batch[rows]))

    def _filled(self, batch: Batch) -> Batch:
        assert batch.unknown is not None
        x = batch.x.expand(STAND_INS, -1, -1).clone()
        levels = None if batch.levels is None else batch.levels.expand(STAND_INS, -1, -1).clone()
        for at in batch.unknown.any(0).nonzero()[:, 0].tolist():
            item, span, marks = self.design.inputs[at], self.design.spans[at], batch.unknown[:, at]
            order = torch.randperm(STAND_INS, generator=generator(at))  # or two unknown columns would rise together
            for rows, unseen in ((marks == MISSING_NOW, False), (marks > 0, True)):
                if not rows.any():
                    continue
                values = torch.from_numpy(np.ascontiguousarray(item.stand_ins(unseen=unseen))).to(x)
                x[:, rows, span.start : span.stop] = values[order, None]
                if levels is not None and (pooled := self.design.pooled.get(at)):
                    codes = torch.from_numpy(pooled.pooled(pooled.standing_in(unseen=unseen)))
                    levels[:, rows, list(self.design.pooled).index(at)] = codes[order, None]
        levels = None if levels is None else levels.flatten(0, 1)
        return replace(Batch.concatenate([batch] * STAND_INS), x=x.flatten(0, 1), levels=levels, unknown=None)


def _per_row(field: Field, rows: int) -> Tensor:
    """The covariance as (members or 1, rows, q, q)."""
    q = field.mean.shape[-1]
    covariance = field.mean.new_zeros(q, q) if field.covariance is None else field.covariance
    return covariance[(None,) * (4 - covariance.ndim)].expand(-1, rows, q, q)
