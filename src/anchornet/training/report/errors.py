"""How far predictions miss, in the response's own terms: the figures that the summary and the audit lead with."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.lifetimes import Spans, concordance
from anchornet.model.problem import Problem
from anchornet.model.scoring import Scores

LEVEL = 0.9
CONSTANT = "a constant"
HEADINGS = {
    "error": "typical error",
    "wrong": "wrong labels",
    "likelihood": "chance given to the truth",
    "concordance": "pairs in the right order",
    "coverage": "90% intervals cover",
    "width": "their width",
    "mase": "MASE",
}
SHARES = ("wrong", "likelihood", "concordance", "coverage")

Figures = dict[str, float]  # by the keys of HEADINGS


def centre(problem: Problem) -> str:
    """The medians of small counts, or of costs that are mostly zero, are all alike."""
    return "mean" if problem.family.kind in ("count", "mixed") else "median"


def guesses(problem: Problem, rows: Rows, predictive: Predictive, seed: int = 0) -> Scores:
    """`row_scores`, and for numbers each row's "interval": its centre and its two ends."""
    scores = scoring.row_scores(predictive, rows, seed)
    if predictive.classes is not None:
        return scores
    if times := predictive.family.milestones:  # under censoring only the order of the centres is read
        return scores | {"interval": np.tile(predictive.survival(times).mean(1)[:, None], 3)}
    middle = predictive.mean() if centre(problem) == "mean" else predictive.quantile(0.5)
    return scores | {"interval": np.column_stack([middle, *predictive.interval(LEVEL)])}


@np.errstate(invalid="ignore", over="ignore")
def losses(problem: Problem, rows: Rows, scores: Scores) -> np.ndarray:
    """Each row's part in the typical error, or where there is none its NLL."""
    if "probabilities" in scores or rows.hides_responses:
        return scores["nll"]
    return np.abs(scores["y"] - scores["interval"][:, 0]) ** (2 if centre(problem) == "mean" else 1)


@np.errstate(invalid="ignore", over="ignore")
def figures(problem: Problem, rows: Rows, scores: Scores) -> Figures:
    """From the `guesses` at these rows."""
    share, y = (rows.weight / rows.weight.sum()).numpy(), scores["y"]
    if "probabilities" in scores:
        wrong = {} if rows.hides_responses else {"wrong": share @ (scores["probabilities"].argmax(1) != y)}
        return {name: float(own) for name, own in (wrong | {"likelihood": np.exp(-share @ scores["nll"])}).items()}
    middle, lower, upper = scores["interval"].T
    if rows.hides_responses:
        found = {"concordance": concordance(Spans.of(rows), -middle).value}
        return found | {"coverage": float(share @ scoring.covered(scores["pit"], LEVEL))}
    error = (share @ losses(problem, rows, scores)) ** (0.5 if centre(problem) == "mean" else 1)
    found = {"error": error, "coverage": share @ ((lower <= y) & (y <= upper)), "width": share @ (upper - lower)}
    return {name: float(own) for name, own in found.items()}


def table(found: Mapping[str, Figures]) -> pd.DataFrame:
    """As text, with a row for each fit."""

    def cell(name: str, value: float) -> str:
        if not np.isfinite(value):
            return "-"
        return f"{value:.0%}" if name == "coverage" else f"{value:.1%}" if name in SHARES else display.number(value)

    shown = {fit: {HEADINGS[name]: cell(name, value) for name, value in own.items()} for fit, own in found.items()}
    return pd.DataFrame.from_dict(shown, orient="index").fillna("-")


def legend(problem: Problem, response: str, found: Figures) -> str:
    if "likelihood" in found:
        return "The chance that a prediction gives to a row's true label is a geometric mean over the rows."
    if "concordance" in found:
        return "Censoring hides the errors. A pair of rows is in order if the longer-lived had the higher prediction."
    miss = (
        "the rms miss of the predicted mean" if centre(problem) == "mean" else "the mean miss of the predicted median"
    )
    whole = " Intervals of whole numbers hold over 90%." if problem.family.kind == "count" else ""
    return f"The typical error is {miss}, in the units of {response!r}.{whole}"
