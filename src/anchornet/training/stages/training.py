"""What a stage is learnt from."""

import math
from dataclasses import dataclass, field, replace

from anchornet.features.sources import Source
from anchornet.model.model import Model
from anchornet.model.predictor import Fold
from anchornet.model.scoring import Predicted
from anchornet.runtime import Runtime
from anchornet.training.drift.fitting import Forecasts
from anchornet.training.methods.method import Method
from anchornet.training.preparation.prepared import Prepared

FEWEST_ROWS, EVALUATIONS = 500, 16_000  # out of fold: rows that are always affordable, and the predictor's work beyond


@dataclass(frozen=True, eq=False)
class Training:
    prepared: Prepared
    source: Source  # as the method had it: with any validation rows, and without any trend
    folds: list[Fold]
    runtime: Runtime
    forecasts: list[Forecasts] = field(default_factory=list)  # that the drift's learner made on its way, if it ran

    @property
    def method(self) -> Method:
        return self.prepared.method

    def out_of_fold(self, model: Model) -> list[Predicted]:
        """Each fold's rows, as predicted through the model's family and stages by a predictor that held them out."""
        rows = sum(len(fold.rows) for fold in self.folds)
        step, found = math.ceil(rows / max(FEWEST_ROWS, EVALUATIONS // model.cost)), []
        for predictor, held in self.folds:
            own = replace(model, predictor=replace(predictor, problem=model.problem).quick())
            found.append((own.predictive(held[::step]), held[::step]))
        return found
