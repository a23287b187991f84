"""What a stage is learnt from."""

import math
from dataclasses import dataclass, field, replace

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.model import Model, Stage
from anchornet.model.predictor import Fold
from anchornet.model.scoring import Predicted
from anchornet.runtime import Runtime
from anchornet.training.drift.fitting import Forecasts
from anchornet.training.methods.method import Method
from anchornet.training.preparation.prepared import Prepared

FEWEST_ROWS, EVALUATIONS = 500, 16_000  # out of fold: rows that are always affordable, and the predictor's work beyond
RAREST = 1 / 8  # of the rows. For a rarer response, more of them would cost too much time


def rows_to_score(sample: Rows, telling: int) -> int:
    """How many rows it takes to have so many that tell something, where most share one response, such as no claim."""
    assert sample.y is not None
    others = 1 - int(sample.y.unique(return_counts=True)[1].max()) / len(sample)
    return telling if others > 0.5 else round(telling / max(others, RAREST))


@dataclass(frozen=True, eq=False)
class Training:
    prepared: Prepared
    source: Source  # as the method had it: with any validation rows, and without any trend
    folds: list[Fold]
    runtime: Runtime
    forecasts: list[Forecasts] = field(default_factory=list)  # that the drift's learner made on its way, if it ran
    # Each fold's own, of a stage that keeps rows and so would know the answers.
    of_folds: dict[type[Stage], list[Stage]] = field(default_factory=dict)

    @property
    def method(self) -> Method:
        return self.prepared.method

    def models(self, model: Model) -> list[Model]:
        """For each fold, the model's family and stages after a predictor that held its rows out."""
        found = []
        for at, fold in enumerate(self.folds):
            stages = tuple(self.of_folds[type(own)][at] if own.keeps_rows else own for own in model.stages)
            found.append(
                replace(model, predictor=replace(fold.predictor, problem=model.problem).quick(), stages=stages)
            )
        return found

    def out_of_fold(self, model: Model) -> list[Predicted]:
        """Each fold's rows, as those predict them."""
        rows = sum(len(fold.rows) for fold in self.folds)
        step = math.ceil(rows / max(rows_to_score(self.source.sample, FEWEST_ROWS), EVALUATIONS // model.cost))
        held = (fold.rows[::step] for fold in self.folds)
        return [(own.predictive(rows), rows) for own, rows in zip(self.models(model), held, strict=True)]
