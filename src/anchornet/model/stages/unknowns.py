"""The stage for what a row leaves unknown: an unseen level, or a gap where training had few.

The model is asked at stand-ins, taken from the training rows, and their differences join the row's uncertainty. So a
column that matters widens the interval, and one that does not leaves it alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from anchornet.features.blocks.block import STAND_INS
from anchornet.features.encoder import Encoder
from anchornet.features.rows import MISSING_NOW, Rows
from anchornet.model.latent import LatentGaussian
from anchornet.model.model import Model, Prediction, Query, Stage
from anchornet.runtime import generator, lottery

ROWS = 64  # with unknown values, in one call of the model


@dataclass(frozen=True, eq=False)
class Unknowns(Stage):
    """Averages over the stand-ins of `Rows.unknown`."""

    title: ClassVar[str] = "averaging over unknown values"

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found = before.run(rows, query)
        if rows.unknown is None:
            return found
        parts = (part for part in rows.unknown.any(1).nonzero()[:, 0].split(ROWS) if len(part))
        at_stand_ins = ((part, before.run(_filled(before.encoder, rows[part]), query)) for part in parts)
        if query.components:
            return _components(found, at_stand_ins)
        if query.draws is None:
            return found._replace(latent=_moments(found.latent, at_stand_ins))
        levels = rows.unknown.clamp_min(0).sum(1)
        names = torch.where(levels > 0, levels, rows.row)
        return found._replace(latent=_drawn(found.latent, at_stand_ins, names, query.seed))


AtStandIns = Iterator[tuple[Tensor, Prediction]]  # some rows' positions, and the answer for STAND_INS copies of them


def _moments(latent: LatentGaussian, at_stand_ins: AtStandIns) -> LatentGaussian:
    """Each member's mixture over the stand-ins becomes the Gaussian with its moments."""
    mean, covariance = latent.mean.clone(), latent.row_covariance.clone()
    loading = None if latent.loading is None else latent.loading.clone()
    for rows, (own, *_) in at_stand_ins:
        means = own.mean.unflatten(1, (STAND_INS, -1))
        mean[:, rows] = means.mean(1)
        gaps = means - means.mean(1, keepdim=True)
        between = torch.einsum("m,mkni,mknj->nij", own.weights, gaps, gaps) / STAND_INS
        covariance[:, rows] = between + own.row_covariance.unflatten(1, (STAND_INS, -1)).mean(1)
        if loading is not None and own.loading is not None:
            loading[:, rows] = own.loading.unflatten(1, (STAND_INS, -1)).mean(1)
    return LatentGaussian(latent.weights, mean, covariance, loading)


def _drawn(paths: LatentGaussian, at_stand_ins: AtStandIns, names: Tensor, seed: int) -> LatentGaussian:
    """Each draw takes one stand-in: the same for all the rows of an unseen level, and each gap its own."""
    mean, draws = paths.mean.clone(), torch.arange(len(paths.mean))[:, None]
    for rows, (own, *_) in at_stand_ins:
        chosen = torch.from_numpy(lottery((names[rows] * len(draws) + draws).numpy(), seed) * STAND_INS).long()
        mean[:, rows] = own.mean[draws, chosen * len(rows) + torch.arange(len(rows))]
    return paths._replace(mean=mean)


def _components(found: Prediction, at_stand_ins: AtStandIns) -> Prediction:
    centre, parts = found.latent.centre, {name: own.clone() for name, own in (found.components or {}).items()}
    for rows, own in at_stand_ins:
        centre[rows] = own.latent.centre.unflatten(0, (STAND_INS, -1)).mean(0)
        for name, values in (own.components or {}).items():
            parts[name][rows] = values.unflatten(0, (STAND_INS, -1)).mean(0)
    return found._replace(latent=LatentGaussian.at(centre), components=parts)


def _filled(encoder: Encoder, batch: Rows) -> Rows:
    assert batch.unknown is not None
    x = batch.x.expand(STAND_INS, -1, -1).clone()
    levels = None if batch.levels is None else batch.levels.expand(STAND_INS, -1, -1).clone()
    for at in batch.unknown.any(0).nonzero()[:, 0].tolist():
        item, span, marks = encoder.blocks[at], encoder.spans[at], batch.unknown[:, at]
        order = torch.randperm(STAND_INS, generator=generator(at))  # or two unknown columns would rise together
        for rows, unseen in ((marks == MISSING_NOW, False), (marks > 0, True)):
            if not rows.any():
                continue
            values = torch.from_numpy(np.ascontiguousarray(item.stand_ins(unseen=unseen))).to(x)
            x[:, rows, span.start : span.stop] = values[order, None]
            if levels is not None and (pooled := encoder.pooled.get(at)):
                codes = torch.from_numpy(pooled.pooled(pooled.standing_in(unseen=unseen)))
                levels[:, rows, list(encoder.pooled).index(at)] = codes[order, None]
    levels = None if levels is None else levels.flatten(0, 1)
    return replace(Rows.concatenate([batch] * STAND_INS), x=x.flatten(0, 1), levels=levels, unknown=None)
