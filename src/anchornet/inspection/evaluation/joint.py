"""A joint fit's scores on the user's own rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.inspection.evaluation.evaluation import MEANINGS, Evaluation
from anchornet.model import metrics
from anchornet.model.joint.predictive import JointPredictive


@dataclass(frozen=True, repr=False, eq=False)
class JointEvaluation(display.Shown):
    """What `JointFit.evaluate` returns. Every figure is an estimate.

    Attributes:
        table: the joint `nll` of the `fit`, and that of `separate` fits, which take the responses as independent.
            `diff` is the first less the second, and `fit_se` and `diff_se` are standard errors.
        margins: each response's own `Evaluation`.

    Example:
        >>> rmse = joint.evaluate(new).margins["y"].table.loc["rmse", "fit"]
    """

    table: pd.DataFrame
    margins: dict[str, Evaluation]

    def to_dict(self) -> dict[str, Any]:
        """The table as a list of plain records, and each margin's own."""
        return {
            "table": display.records(self.table),
            "margins": {name: own.to_dict() for name, own in self.margins.items()},
        }

    def _sections(self) -> list[display.Section]:
        blocks: list[display.Section] = ["The responses together, beside separate fits. All figures are estimates."]
        blocks.append(display.cells(self.table.rename(index=MEANINGS).rename_axis(None)))
        for name, own in self.margins.items():
            blocks += [display.Heading(name), display.cells(own.table.rename(index=MEANINGS).rename_axis(None))]
        return blocks


def evaluate(
    predictive: JointPredictive, frame: pd.DataFrame, weight: np.ndarray, margins: dict[str, Evaluation]
) -> JointEvaluation:
    separate, gains = predictive.log_probs(frame)
    used = ~np.isnan(separate) & (weight > 0)
    joint, apart = (metrics.mean(-own[used], weight[used]) for own in (separate + gains, separate))
    gap = joint.minus(apart)
    line = {"fit": joint.value, "fit_se": joint.error(None), "separate": apart.value, "diff": gap.value}
    return JointEvaluation(pd.DataFrame(line | {"diff_se": gap.error(None)}, pd.Index(["nll"], name="score")), margins)
