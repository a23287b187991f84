"""By what factor a fit misses the total of its training rows.

Under a log link, the likelihood's maximum matches the total. Networks that are stopped early never get there, and the
mixture over them lifts the mean again, as does the variance of a drift.
"""

import math

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.model import Model
from anchornet.model.stages.balance import Balance
from anchornet.runtime import Runtime
from anchornet.training.stages.family import likeliest_causes
from anchornet.training.stages.training import Training

ROWS = 200_000  # that are predicted, which gives their mean to about 0.2%
CHUNK = 2**16


def learn_balance(model: Model, training: Training) -> Balance | None:
    """None where the miss is within one standard error. A larger one is shrunk by James and Stein's rule."""
    source, problem, family = training.prepared.source, model.problem, model.family
    if found := likeliest_causes(model, training, clocks=False):  # whose totals are the events of each cause
        return Balance(torch.nn.functional.pad(found[1], (0, problem.q - family.leading)) / model.scaling[1])
    # Where the user names a family whose first parameter is no mean, its likelihood's own centre is what they ask for.
    wanted = family.multiplies and (model.spec.picked or family.parameters[0].role == "mean")
    if not wanted or not training.method.stops_early or source.sample.hides_responses:
        return None
    rows = source.subset(ROWS)
    assert rows.y is not None
    weight, predicted = rows.weight.numpy(), model.quick.predictive(rows).mean()
    actual = float(source.total(_total, CHUNK, Runtime())[0]) / source.weight
    expected = np.average(predicted, weights=weight)
    if not math.isfinite(expected):
        return None
    squares = weight ** (2 if problem.sampled else 1) @ (rows.y.numpy() - predicted) ** 2
    of_actual = squares / (weight.sum() * source.weight * actual**2)
    of_sample = np.square(weight / weight.sum() * (predicted / expected - 1)).sum() * (1 - len(rows) / source.rows)
    variance = of_actual + of_sample
    if (miss := math.log(actual / expected)) ** 2 <= variance:
        return None
    shift = torch.zeros(problem.q, dtype=torch.float64)
    shift[0] = (miss - variance / miss) / problem.unit[0]
    return Balance(shift)


def _total(rows: Rows) -> list[Tensor]:
    assert rows.y is not None
    return [rows.weight @ rows.y]
