"""A fit's scores on the user's own rows, and what happened against what it expected."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.errors import InputError, check_number, warn
from anchornet.features.rows import Rows
from anchornet.inspection import tallies
from anchornet.inspection.effects.study import chosen_classes
from anchornet.inspection.evaluation import incidence, lifetimes
from anchornet.inspection.evaluation.experience import Experience
from anchornet.model import metrics, scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.lifetimes import Spans, concordance
from anchornet.model.metrics import Estimate
from anchornet.model.model import Model
from anchornet.training.report.constant import Constant
from anchornet.training.report.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.9
MAX_SETS = 1_000
BLOCKS = 10  # of rows in time order, which count as independent
LEVELS = np.linspace(0.05, 0.95, 19)  # of the plot of coverage
MEANINGS = {
    "rmse": "root mean squared error",
    "mae": "mean absolute error of the median",
    "error": "error rate",
    "crps": "CRPS",
    "nll": "negative log likelihood",
    "brier": "Brier score",
    "auc": "AUC",
    "concordance": "concordance",
    "calibration_slope": "calibration slope",
    "coverage": "90% intervals cover",
    "width": "their mean width",
}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(display.Shown):
    """What `Fit.evaluate` returns. Every figure is an estimate.

    Attributes:
        table: a row for each score. `fit` and `constant` are its values for the fit and for a model without columns,
            `diff` is the first less the second, and `fit_se` and `diff_se` are standard errors.
        deciles: actual against expected in ten equal shares of the exposure, from the lowest prediction up.
        by: the same for each level of `by=`; without that, for all the rows.

    Example:
        >>> result = fit.evaluate(new, by="kind")
        >>> result.by.shape[0], len(result.deciles)
        (3, 10)
    """

    table: pd.DataFrame
    deciles: pd.DataFrame
    by: pd.DataFrame
    _title: str
    _quantity: str
    _coverage: pd.Series | None  # by stated level

    def plot(self) -> "Figure":
        """A matplotlib Figure: lift by decile, actual against expected, each level's ratio and the coverage."""
        from anchornet.inspection.plots.evaluation import evaluation

        return evaluation(self.deciles, self.by if self.by.index.name else None, self._coverage, self._quantity)

    def to_dict(self) -> dict[str, Any]:
        """The three tables as lists of plain records, with None for a figure that is missing."""
        named = {"table": self.table, "deciles": self.deciles, "by": self.by.rename(index=str).rename_axis("level")}
        return {name: display.records(own) for name, own in named.items()}

    def _sections(self) -> list[display.Section]:
        return [
            self._title,
            "Scores, beside those of a constant:",
            display.cells(self.table.rename(index=MEANINGS).rename_axis(None)),
            f"Actual and expected {self._quantity}:",
            display.cells(self.by),
            "The same by decile of the prediction:",
            display.cells(self.deciles),
        ]


def evaluate(
    model: Model,
    report: Report,
    frame: pd.DataFrame,
    predictive: Predictive,
    *,
    by: str | None,
    label: Any,
    time: Any,
) -> Evaluation:
    """`predictive` is what `predict` gives for every row of the frame."""
    rows, outcome = model.observed(frame), model.encoder.outcome
    if len(rows) < 2:
        raise InputError(f"evaluate needs at least 2 rows with a value of {outcome.name!r}, and there are {len(rows)}.")
    predictive, time = predictive[rows.row.numpy()], _time(rows, time, numeric=outcome.classes is None)
    _warn_of_training_rows(report, frame, rows)
    constant = (report.constant or Constant.learn(model.problem, rows, None)).predictive(
        model.problem, rows, outcome.classes
    )
    (own, pit), (plain, _) = (_measured(model, rows, each, time) for each in (predictive, constant))
    clusters, chosen = _clusters(model, rows), chosen_classes(outcome.classes, model.family, label)
    seen = Experience.of(model, rows, predictive, chosen[-1] if chosen else None, time, clusters)
    codes, names = np.zeros(len(rows), int), ["all"]
    if by is not None:
        codes, names = tallies.sets_by(by, frame.iloc[rows.row.numpy()], MAX_SETS)
    return Evaluation(
        table=_score_table(own, plain, clusters),
        deciles=seen.deciles(),
        by=seen.table(codes, pd.Index(names, dtype=object, name=by)),
        _title=_title(outcome.name, report, len(rows), time),
        _quantity=seen.quantity,
        _coverage=None if pit is None else _coverage(pit, rows.weight.numpy()),
    )


def _warn_of_training_rows(report: Report, frame: pd.DataFrame, rows: Rows) -> None:
    if report.training is None:
        return
    if (overlap := report.training.overlap(frame, rows)) and not overlap.by_chance:
        count = "all" if overlap.matches.all() else f"{overlap.matches.sum():,} or more"
        warn(f"The fit was trained on {count} of these rows, which flatters it.")
    elif report.training.are_mostly(rows):
        warn("The fit was trained on all or most of these rows, which flatters it.")


def _title(response: str, report: Report, rows: int, time: float | None) -> str:
    title = f"{response!r} on {rows:,} rows. All figures are estimates."
    if time is not None:
        title += f"\nThe Brier score is of survival to {time:g}, by which the rows are also ranked."
        title += " Actual and expected count the events in the whole follow-up."
    if report.constant is None:
        title += " The constant was fitted to these rows, since the model file is too old to know its own."
    return title


def _score_table(own: dict[str, Estimate], plain: dict[str, Estimate], clusters: np.ndarray | None) -> pd.DataFrame:
    lines = {}
    for name in [*(name for name in MEANINGS if name in own), *(name for name in own if name.startswith("brier_"))]:
        gap = own[name].minus(plain[name])
        lines[name] = own[name].value, own[name].error(clusters), plain[name].value, gap.value, gap.error(clusters)
    table = pd.DataFrame.from_dict(lines, orient="index", columns=["fit", "fit_se", "constant", "diff", "diff_se"])
    return table.rename_axis("score")


def _coverage(pit: np.ndarray, weight: np.ndarray) -> pd.Series:
    return pd.Series([np.average(scoring.covered(pit, level), weights=weight) for level in LEVELS], LEVELS)


def _time(rows: Rows, time: Any, *, numeric: bool) -> float | None:
    """Half of the rows are followed to the default."""
    if rows.censored is None or not numeric:
        if time is not None:
            raise InputError("time= is the time of the Brier score, which is for a fit with censoring.")
        return None
    followed = Spans.of(rows).last_seen
    if time is None:
        return float(np.median(followed))
    check_number("time", time, -np.inf)
    if time > followed.max():
        raise InputError(
            f"time={time:g} needs rows that were followed up to it, and the longest ends at {followed.max():g}. "
            "Give an earlier time."
        )
    return float(time)


def _measured(
    model: Model, rows: Rows, predictive: Predictive, time: float | None
) -> tuple[dict[str, Estimate], np.ndarray | None]:
    """With each row's PIT."""
    scores, weight = scoring.with_crps(predictive, rows, 0), rows.weight.numpy()
    found, y = metrics.measure(scores, weight), scores["y"]
    if time is not None:
        spans = Spans.of(rows)
        found["concordance"] = concordance(spans, predictive.cdf(time))
        found["brier"] = lifetimes.brier(spans, predictive, time)
        if rows.cause is not None:
            found |= incidence.briers(rows, predictive, model.encoder.outcome.causes or [], time)
    elif predictive.classes is not None and rows.censored is None:
        misses = np.square(scores["probabilities"] - np.eye(len(predictive.classes))[y.astype(int)]).sum(1)
        found["brier"] = metrics.mean(misses / 2 if len(predictive.classes) == 2 else misses, weight)
    elif rows.censored is None:
        (lower, upper), squared = predictive.interval(LEVEL), metrics.mean((y - predictive.mean()) ** 2, weight)
        found["rmse"] = Estimate(squared.value**0.5, squared.influence / (2 * squared.value**0.5 or 1.0))
        found["mae"] = metrics.mean(np.abs(y - predictive.quantile(0.5)), weight)
        found["coverage"] = metrics.mean((lower <= y) & (y <= upper), weight)
        found["width"] = metrics.mean(upper - lower, weight)
    if rows.censored is not None:  # a censored row's class is not its truth
        found = {name: own for name, own in found.items() if name not in ("error", "auc", "calibration_slope")}
    return found, scores.get("pit")


def _clusters(model: Model, rows: Rows) -> np.ndarray | None:
    """What is independent, where the rows are not: blocks of time, or groups that training never saw."""
    if rows.time is not None:
        ranks = np.unique(rows.time, return_inverse=True)[1]
        return np.unique(ranks * BLOCKS // (ranks.max() + 1), return_inverse=True)[1] if ranks.any() else None
    new = [] if rows.group is None else [own for own in rows.group.T.numpy() if own.min() >= model.problem.groups]
    return min((np.unique(own, return_inverse=True)[1] for own in new), key=np.max, default=None)
