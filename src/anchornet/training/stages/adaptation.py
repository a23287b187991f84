"""How the widths of intervals follow their misses, one time after another (Gibbs and Candes, 2021)."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from anchornet.features.rows import Rows
from anchornet.model.distribution.adapted import LEVELS, stretched
from anchornet.model.model import Model
from anchornet.model.stages.adaptation import STEP, Adaptation
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Moments

NARROWEST = np.log(0.5)  # of the log factor. Where y has steps it is 0, since a narrower interval may lose a whole one


@dataclass(frozen=True, eq=False)
class _Forecast(Drift):
    """The drift as it was forecast for some rows, which `Rows.row` numbers."""

    moments: Moments | None = None

    def at(self, rows: Rows, static: Static) -> Moments:
        assert self.moments is not None
        return Moments(*(own[rows.row] for own in self.moments))


def adapted(earlier: Adaptation | None, model: Model, rows: Rows, drift: Moments) -> Adaptation | None:
    """After rows in time order, given the model before them and the drift that each had just before its time."""
    if not len(rows) or model.spec.censors or model.encoder.outcome.classes is not None:
        return earlier
    assert rows.y is not None and rows.time is not None
    stages = (_Forecast(own.timeline, moments=drift) if isinstance(own, Drift) else own for own in model.stages)
    model = replace(model, stages=tuple(stages))
    family, tails = model.family, (1 - np.array(LEVELS)) / 2
    ends = torch.from_numpy(model.predictive(rows).quantiles(np.r_[tails, 0.5, 1 - tails]))
    widths, misses = np.array([earlier.widths, earlier.misses] if earlier else np.zeros((2, len(LEVELS))))
    least = NARROWEST if family.kind == "continuous" else 0.0
    times = rows.time.unique_consecutive(return_counts=True)[1]
    for at in torch.arange(len(rows)).split(times.tolist()):
        own, y, weight, trials = ends[at], rows.y[at], rows.weight[at], None if rows.trials is None else rows.trials[at]
        for place, level in enumerate(LEVELS):
            lower, median, upper = own[:, place], own[:, len(LEVELS)], own[:, len(LEVELS) + 1 + place]
            lower, upper = stretched(lower, median, upper, widths[place], family, trials)
            missed = 1 - float(weight[(lower <= y) & (y <= upper)].sum() / weight.sum())
            misses[place] += missed
            widths[place] = max(widths[place] + STEP * (missed - (1 - level)), least)
    return Adaptation(widths.tolist(), misses.tolist(), len(times) + (earlier.times if earlier else 0))
