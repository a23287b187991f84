"""Steps 2 and 3, which judge held-out predictions: their gain over the linear fit, and their calibration."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from anchornet.data import disclosure
from anchornet.features.rows import Rows
from anchornet.inspection.audit.finding import Finding, Picture, skipped
from anchornet.inspection.audit.subject import FOLDS, LINEAR, Subject
from anchornet.inspection.comparison import Comparison
from anchornet.inspection.evaluation import lifetimes
from anchornet.inspection.plots import predictions
from anchornet.model import metrics, scoring
from anchornet.model.lifetimes import Spans
from anchornet.model.scoring import Scores
from anchornet.training.report import errors
from anchornet.training.report.constant import Constant

LEVELS = (0.5, 0.8, 0.95)
TOLERANCE = 0.05
FALSE_ALARMS = 0.02  # at most about this share of calibrated fits fail step 3 by chance
BINS = 12  # of the predictions, at most


def misses(subject: Subject) -> Finding:
    """The held-out errors in the response's own terms."""
    problem, rows = subject.model.problem, subject.rows[subject.scored]
    training = subject.rows[~subject.scored] if subject.forwards else subject.rows
    constant = Constant.learn(problem, training, None).predictive(problem, rows, None)
    scores = {f"the {name}": own for name, own in subject.held_out.items()}
    scores[errors.CONSTANT] = errors.guesses(problem, rows, constant, subject.seed)
    found = {name: errors.figures(problem, rows, own) for name, own in scores.items()}
    how = "forecast by a refit to earlier rows" if subject.forwards else "predicted by a refit that never saw it"
    legend = errors.legend(problem, subject.model.encoder.outcome.name, found[errors.CONSTANT])
    return Finding("reported", f"Estimated on {len(rows):,} rows, each {how}. {legend}", {"fits": found})


def prediction(subject: Subject) -> Finding:
    if subject.is_linear:
        return skipped("The fit is itself linear, so there is nothing to compare it with.")
    scores, weight, fold = subject.held_out, subject.scored_weight, subject.folds(FOLDS).fold[subject.scored]
    gains = scores[LINEAR]["nll"] - scores[subject.name]["nll"]
    gain, ahead = metrics.mean(gains, weight), int((np.bincount(fold, weight * gains) > 0).sum())
    if not np.isfinite(gain.value):
        return skipped("Some held-out rows have probability 0 under a refit, so the gain is not finite.")
    error = gain.error(subject.clusters)
    wins = gain.value > 2 * error and ahead >= 0.8 * FOLDS
    text = (
        f"The {subject.name} {'gains' if gain.value > 0 else 'loses'} {abs(gain.value):.3f} ± {error:.3f} nats "
        f"a held-out row against the linear fit, and is ahead in {ahead} of {FOLDS} folds. "
        "A win takes two standard errors and 80% of the folds."
    )
    table = Comparison.of(scores, weight, "").table
    table = table.loc[:, ~table.columns.str.endswith(("_diff", "_se"))].reset_index()
    values = {"gain": gain.value, "se": error, "folds": FOLDS, "folds_ahead": ahead}
    tie = not wins and gain.value > -2 * error
    return Finding("passed" if wins else "failed", text, values, {"scores": table}, tie=tie)


def calibration(subject: Subject) -> Finding:
    scores, weight = subject.held_out, subject.scored_weight
    labelled = "pit" not in scores[subject.name]
    check = _reliability if labelled else _coverage
    tables = {name: check(own, weight, subject.clusters) for name, own in scores.items()}
    table = pd.concat(tables, names=["fit"]).reset_index("fit")
    table["within"] = (table["observed"] - table["stated"]).abs() <= table["tolerance"]
    calibrated = table.groupby("fit", sort=False)["within"].all().to_dict()
    own = table[table["fit"] == subject.name]
    if labelled:
        text = f"The {subject.name}'s probabilities match held-out rows in {own['within'].sum()} of {len(own)} bins."
    else:
        first, second, third = (f"{share:.0%}" for share in own["observed"])
        text = f"The {subject.name}'s 50%, 80% and 95% intervals cover {first}, {second} and {third} of held-out rows."
    if not subject.is_linear:
        text += f" The linear fit is {'' if calibrated[LINEAR] else 'mis'}calibrated."
    values = {"calibrated": calibrated[subject.name], "linear_calibrated": calibrated[LINEAR]}
    if not labelled and len(missed := own[~own["within"]]):
        worst = missed.loc[(missed["observed"] - missed["stated"]).abs().idxmax()]
        values["flaw"] = f"its {worst['stated']:.0%} intervals cover {worst['observed']:.0%} of them"
        values["too_wide"] = bool((missed["observed"] > missed["stated"]).all())
    pictures = _prediction_picture(subject) | _calibration_pictures(subject, table, labelled)
    return Finding("passed" if values["calibrated"] else "failed", text, values, {"checks": table}, pictures)


class Claim(NamedTuple):
    """About some rows: each one's stated probability of a hit, and whether it was one. The others have weight 0."""

    stated: np.ndarray
    hit: np.ndarray
    weight: np.ndarray

    def error(self, clusters: np.ndarray | None) -> float:
        """Of the share of hits. Rows of one cluster may hit and miss together."""
        alone = np.sqrt(self.weight**2 @ (self.stated * (1 - self.stated))) / self.weight.sum()
        return (
            alone if clusters is None else max(alone, metrics.mean(self.hit - self.stated, self.weight).error(clusters))
        )


def _checks(claims: list[Claim], clusters: np.ndarray | None) -> pd.DataFrame:
    allowed = -special.ndtri(FALSE_ALARMS / (2 * len(claims)))
    shares = [np.average([own.stated, own.hit], 1, own.weight) for own in claims]
    tolerances = [max(TOLERANCE, allowed * own.error(clusters)) for own in claims]
    return pd.DataFrame(shares, columns=["stated", "observed"]).assign(tolerance=tolerances)


def _coverage(scores: Scores, weight: np.ndarray, clusters: np.ndarray | None) -> pd.DataFrame:
    claims = [Claim(np.full(len(weight), level), scoring.covered(scores["pit"], level), weight) for level in LEVELS]
    return _checks(claims, clusters)


def _reliability(scores: Scores, weight: np.ndarray, clusters: np.ndarray | None) -> pd.DataFrame:
    """In bins of equal size, by the probability of the second class; with more classes, of the likeliest."""
    table = scores["probabilities"]
    label = np.ones(len(table), dtype=int) if table.shape[1] == 2 else table.argmax(1)
    stated, hit = table[np.arange(len(table)), label], label == scores["y"]
    bins = np.array_split(stated.argsort(kind="stable"), np.clip(len(table) // 100, 3, 10))
    return _checks([Claim(stated, hit, weight * np.isin(np.arange(len(hit)), rows)) for rows in bins], clusters)


def _prediction_picture(subject: Subject) -> dict[str, Picture]:
    own, classes = subject.held_out[subject.name], subject.fit.classes
    if classes is not None:
        counts = np.zeros((len(classes), len(classes)))
        np.add.at(counts, (own["y"].astype(int), own["probabilities"].argmax(1)), subject.scored_weight)
        caption = "Held-out rows by their true class and their likeliest one. Shading is the share of the true class."
        if len(classes) > predictions.CLASSES:
            caption += f" Only the {predictions.CLASSES} commonest are shown."
        return {"confusion": Picture("Confusion matrix", caption, partial(predictions.confusion, counts, classes))}
    rows, centre = subject.rows[subject.scored], errors.centre(subject.model.problem)
    count = min(BINS, max(len(rows) // disclosure.CLUSTER_ROWS, 1))
    parts = np.array_split(own["interval"][:, 0].argsort(kind="stable"), count)
    lines = [[*np.median(own["interval"][part], 0), *_truths(rows[part], centre)] for part in parts]
    bins = pd.DataFrame(lines, columns=["predicted", "lower", "upper", "first", "truth", "third"])
    draw = partial(predictions.against_truth, bins, subject.model.encoder.outcome.name, centre)
    caption = f"{len(rows):,} held-out rows, in {count} equal bins of their predicted {centre}."
    return {"predictions": Picture("Predictions against the truth", caption, draw)}


def _truths(rows: Rows, centre: str) -> np.ndarray:
    """The first quartile, the centre and the third; NaN where censoring hides one. None is a single row's value."""
    spans = Spans.of(rows)
    steps, ends = lifetimes.product_limit(spans), np.sort(spans.high[np.isfinite(spans.high)])
    if len(ends) < disclosure.FEW_ROWS:
        return np.full(3, np.nan)
    times = np.r_[steps.times, np.nan][np.searchsorted(1 - steps.survival, np.array([0.25, 0.5, 0.75]) - 1e-9)]
    found = np.interp(times, ends, disclosure.microaggregated(ends, np.ones(len(ends))))
    if centre == "mean" and not rows.hides_responses:
        found[1] = np.average(spans.high, weights=spans.weight)
    return found


def _calibration_pictures(subject: Subject, table: pd.DataFrame, labelled: bool) -> dict[str, Picture]:
    if labelled:
        classes = subject.fit.classes or []
        event = f"of {classes[1]}" if len(classes) == 2 else "of the likeliest class"
        caption = "In a calibrated fit every bar, which is the tolerance, reaches the diagonal."
        return {"reliability": Picture("Reliability", caption, partial(predictions.reliability, table, event))}
    pits, weight = {name: own["pit"] for name, own in subject.held_out.items()}, subject.scored_weight
    return {
        "coverage": Picture(
            "Calibration",
            "Below zero, intervals are too narrow; above it, too wide. The band is the tolerance at the 50% level.",
            partial(predictions.coverage, pits, weight, table["tolerance"].iloc[0]),
        ),
        "pit": Picture(
            "Where the truth fell",
            "Flat is calibrated. A U means too much confidence, a hump too little, and a slope bias.",
            partial(predictions.pit_histogram, pits, weight),
        ),
    }
