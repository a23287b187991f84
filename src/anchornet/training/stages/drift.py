"""The drift of a fit with time=, from its residuals on rows that it has not memorised."""

from dataclasses import replace

from anchornet.model.model import Model
from anchornet.model.stages.drift.stage import Drift
from anchornet.training.drift.fitting import timeline_of
from anchornet.training.folds.stopping import TIME_BLOCKS
from anchornet.training.stages.training import Training


def learn_drift(model: Model, training: Training) -> Drift | None:
    rows, method, clock = training.source.sample, training.method, model.encoder.clock
    if clock is None or rows.fold is None:
        return None
    later, held_out = (rows.fold >= 0) & (rows.fold < TIME_BLOCKS // 2), None
    if method.stops_early or training.prepared.validation is None:  # or else the later rows are unseen as it is
        held_out = method.held_out(model.predictor, training.source, later, model.spec.seed, training.runtime)
    timeline, forecasts = timeline_of(model.predictor, replace(rows, drift=None), clock, later, held_out)
    training.forecasts.append(forecasts)
    return Drift(timeline)
