"""From the four steps to a verdict."""

from collections.abc import Mapping
from typing import NamedTuple

from anchornet.inspection.audit.finding import Finding


class Verdict(NamedTuple):
    name: str
    reason: str
    advice: str


def decide(steps: Mapping[str, Finding], name: str, *, is_linear: bool = False) -> Verdict:
    """The first rule that applies. `name` is what to call the fit. No advice trusts a fit that failed step 3."""
    stability, prediction, calibration = steps["stability"], steps["prediction"], steps["calibration"]
    if not calibration.ran or not (prediction.ran or is_linear):
        why = prediction.summary if calibration.ran else calibration.summary
        return Verdict("inconclusive", f"The held-out checks could not run. {why}", "Audit it again with more rows.")
    calibrated, linear = calibration.values["calibrated"], calibration.values["linear_calibrated"]
    if is_linear and calibrated:
        reason = "The fit is linear and calibrated, but nothing richer was tested against it."
        return Verdict("inconclusive", reason, "Fit a network and audit that, to learn whether it misses anything.")
    if not calibrated and not linear:
        if is_linear:
            return Verdict("misspecified", "The linear fit is miscalibrated.", "Try another family; do not trust it.")
        reason = f"Both the {name} and the linear fit are miscalibrated on held-out rows."
        return Verdict("misspecified", reason, "Try another family, and until then trust neither.")
    if stability.status == "failed":
        advice = "Trust the linear fit." if linear else "Trust neither, since the linear fit is miscalibrated."
        return Verdict("not_identified", f"What the {name} learns depends too much on its random seed.", advice)
    if prediction.status == "failed":
        advice = "Prefer the linear fit."
        if not linear:
            advice = f"Keep the {name} for its probabilities and intervals, since the linear fit is miscalibrated."
        return Verdict("no_advantage", f"The {name} is not clearly better than a linear fit on held-out rows.", advice)
    better = f"The {name} predicts held-out rows better than a linear fit"
    if not calibrated:
        advice = "Use its point predictions only."
        if calibration.values.get("too_wide"):
            advice = "Use its point predictions. Its intervals err on the wide side."
        return Verdict("mixed", f"{better}, but {calibration.values.get('flaw', 'it is miscalibrated')}.", advice)
    if steps["components"].status == "failed":
        reason = f"{better}, but it differs mostly in components that are dormant."
        return Verdict("mixed", reason, "Use its point predictions only.")
    caveat = ", but expect its details to change with the seed" if stability.status == "caveat" else ""
    return Verdict("richer_structure", f"{better}, and it is calibrated.", f"Trust the {name}{caveat}.")


def on_a_part(verdict: Verdict) -> Verdict:
    """A network needs more rows than a linear fit does, so a tie on a part of the table may not hold on all of it."""
    if verdict.name != "no_advantage":
        return verdict
    return verdict._replace(reason=f"{verdict.reason} That is on a part of the table: raise max_rows to be sure.")


def of_forecasts(verdict: Verdict) -> Verdict:
    """The blocks come from one stretch of the past, and a network's lead tends to fade with the horizon."""
    if verdict.name != "richer_structure":
        return verdict
    advice = verdict.advice.replace("Trust the", "Prefer the")
    return verdict._replace(
        advice=f"{advice} Its lead may fade further ahead: backtest it at the horizon that you need."
    )


def within_dates(verdict: Verdict, column: str) -> Verdict:
    """For a fit whose errors run on along that column. Rows held out at random had their neighbours in training."""
    advice = (
        f"{verdict.advice.removesuffix('.')}; but that holds only for rows among the table's own dates. It says "
        f"nothing of later ones: to forecast, fit with time={column!r} and audit that."
    )
    return verdict._replace(advice=advice.replace("Trust the", "Rely on the"))
