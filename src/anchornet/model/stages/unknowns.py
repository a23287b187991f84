"""The stage for what a row leaves unknown: an unseen level, or a gap where training had few.

The model is asked at stand-ins, taken from the training rows, and their differences join the row's uncertainty. So a
column that matters widens the interval, and one that does not leaves it alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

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
        blocks = rows.unknown.any(0).nonzero()[:, 0].tolist()
        parts = (part for part in rows.unknown.any(1).nonzero()[:, 0].split(ROWS) if len(part))
        at_stand_ins = ((part, before.run(filled(before.encoder, rows[part], blocks), query)) for part in parts)
        if query.components:
            return _components(found, at_stand_ins)
        if query.draws is None:
            return found._replace(latent=_moments(found.latent, at_stand_ins))
        levels = rows.unknown.clamp_min(0).sum(1)
        names = torch.where(levels > 0, levels, rows.row)
        return found._replace(latent=_drawn(found.latent, at_stand_ins, names, query.seed))


AtStandIns = Iterator[tuple[Tensor, Prediction]]  # some rows' positions, and the answer for STAND_INS copies of them


def _moments(latent: LatentGaussian, at_stand_ins: AtStandIns) -> LatentGaussian:
    mean, covariance = latent.mean.clone(), latent.row_covariance.clone()
    loading = None if latent.loading is None else latent.loading.clone()
    for rows, (own, *_) in at_stand_ins:
        found = averaged(own)
        mean[:, rows], covariance[:, rows] = found.mean, found.row_covariance
        if loading is not None and found.loading is not None:
            loading[:, rows] = found.loading
    return LatentGaussian(latent.weights, mean, covariance, loading)


def averaged(latent: LatentGaussian) -> LatentGaussian:
    """Each member's mixture over the stand-ins becomes the Gaussian with its moments."""
    means = latent.mean.unflatten(1, (STAND_INS, -1))
    gaps = means - means.mean(1, keepdim=True)
    between = torch.einsum("m,mkni,mknj->nij", latent.weights, gaps, gaps) / STAND_INS
    covariance = between + latent.row_covariance.unflatten(1, (STAND_INS, -1)).mean(1)
    loading = None if latent.loading is None else latent.loading.unflatten(1, (STAND_INS, -1)).mean(1)
    return LatentGaussian(latent.weights, means.mean(1), covariance, loading)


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


def filled(encoder: Encoder, batch: Rows, blocks: list[int]) -> Rows:
    """STAND_INS copies of the rows, each with its own stand-ins for what they leave unknown in these blocks."""
    assert batch.unknown is not None
    x, levels, pooled = batch.x, batch.levels, list(encoder.pooled)
    block_of_input = torch.arange(len(encoder.blocks)).repeat_interleave(torch.tensor([*map(len, encoder.spans)]))
    for unknown, unseen in ((batch.unknown == MISSING_NOW, False), (batch.unknown > 0, True)):
        values = torch.zeros(STAND_INS, 1, x.shape[-1], dtype=x.dtype)
        codes = torch.zeros(STAND_INS, 1, len(pooled), dtype=torch.int64)
        for at in blocks:
            item, span = encoder.blocks[at], encoder.spans[at]
            order = torch.randperm(STAND_INS, generator=generator(at))  # or two unknown columns would rise together
            values[:, 0, span.start : span.stop] = torch.from_numpy(item.stand_ins(unseen=unseen).copy())[order]
            if own := encoder.pooled.get(at):
                codes[:, 0, pooled.index(at)] = torch.from_numpy(own.pooled(own.standing_in(unseen=unseen)))[order]
        x = torch.where(unknown[:, block_of_input], values, x)
        levels = None if levels is None else torch.where(unknown[:, pooled], codes, levels)
    copies = batch.apply(lambda own: own.expand(STAND_INS, *own.shape).flatten(0, 1))
    return replace(copies, x=x.flatten(0, 1), levels=None if levels is None else levels.flatten(0, 1), unknown=None)
