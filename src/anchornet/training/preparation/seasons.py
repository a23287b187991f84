"""Whether the calendar tells anything. It makes up to 31 inputs, in which a network would otherwise fit noise."""

from dataclasses import replace

import numpy as np
import scipy  # which loads its parts only when they are used
import torch

from anchornet.families import Family
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model import scoring
from anchornet.model.problem import Problem
from anchornet.spec.spec import Spec
from anchornet.training.preparation import pilots, problems

MOST_VALUES = 2**23  # of x in the linear tests
CHANCE = 0.01  # below which a linear test keeps the calendar


def is_idle(spec: Spec, encoder: Encoder, family: Family, source: Source) -> bool:
    """Only if two ways of looking find nothing. The linear one is quick, and settles it for most real series. The
    pilot fit also sees a calendar that acts through the spread, or together with another column.
    """
    if not encoder.has_calendar or not spec.method.stops_early:
        return False
    first = encoder.spans[-1].start
    if _shows_linearly(source.sample, first, labelled=family.kind == "label"):
        return False
    rows, problem = source.subset(pilots.ROWS), problems.settled(spec, encoder, family, source)[1]
    blind = replace(rows, x=rows.x * (torch.arange(problem.inputs) < first))
    return _held_out_nll(spec, problem, blind) <= _held_out_nll(spec, problem, rows)


def _shows_linearly(rows: Rows, first: int, *, labelled: bool) -> bool:
    """In the rows themselves, or in the steps between a series' neighbours, which a drift does not hide."""
    assert rows.y is not None and rows.time is not None
    keys = [rows.time.numpy(), *([] if rows.group is None else rows.group.T.numpy())]
    rows = rows[np.lexsort(keys)[-MOST_VALUES // rows.x.shape[1] :]]
    x, y = rows.x.double().numpy(), np.asarray(rows.y)
    y = (y[:, None] == np.unique(y)[1:]).astype(float) if labelled else scipy.stats.rankdata(y)[:, None]
    return min(_chance(x, y - y.mean(0), first), _chance(np.diff(x, axis=0), np.diff(y, axis=0), first)) < CHANCE


def _chance(x: np.ndarray, y: np.ndarray, first: int) -> float:
    """The least p-value, over the columns of y, of the F test for the columns of x from `first` on."""
    (_, without), (rank, left) = _least_squares(x[:, :first], y), _least_squares(x, y)
    added, free = x.shape[1] - first, len(x) - rank - 1
    if free < 1 or not left.all():
        return 0.0
    return float(scipy.stats.f.sf((without / left - 1) * free / added, added, free).min(initial=1.0))


def _least_squares(x: np.ndarray, y: np.ndarray) -> tuple[int, np.ndarray]:
    slopes, _, rank, _ = np.linalg.lstsq(x, y)
    return int(rank), np.square(y - x @ slopes).sum(0)


def _held_out_nll(spec: Spec, problem: Problem, rows: Rows) -> float:
    parts = pilots.predictions(spec, problem, rows)
    return -sum(float(held.weight @ scoring.log_likelihood(predictive, held)) for predictive, held in parts)
