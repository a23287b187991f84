"""Steps 1 and 4, which compare fitted functions: across seeds, and with the linear fit.

Parameters and rows are pooled by their Fisher information under the linear fit. So units do not matter, a parameter
that the likelihood ignores does not count, and half a mean square is about a KL divergence in nats a row.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.features.sources import MemorySource
from anchornet.inspection.audit.finding import Finding, skipped
from anchornet.inspection.audit.subject import SEEDS, Subject
from anchornet.inspection.fit import model_of, report_of
from anchornet.model.latent import total_covariance
from anchornet.model.model import Model
from anchornet.spec.spec import COMPONENTS
from anchornet.training.report.report import component_norms

ROWS = 1_000
POSTERIOR_LIMITS = (0.1, 1.0)  # stable up to the first, unstable above the second
ENSEMBLE_LIMITS = (0.3, 0.7)
MATERIAL = 0.05  # nats a row


def stability(subject: Subject) -> Finding:
    if not subject.spec.method.random:
        return skipped(f"The {subject.fit.method} method is deterministic, so there are no seeds to compare.")
    rows, linear, metric = _yardstick(subject)
    means, variances = (
        torch.stack(item) for item in zip(*(_moments(own, rows) for own in subject.restarts), strict=True)
    )
    ensemble = subject.spec.method.stops_early
    between = float((metric * means.var(0)).sum())
    within = float((metric * ((means - linear).square() if ensemble else variances).mean(0)).sum())
    ratio, (low, high) = (between / max(within, 1e-300)) ** 0.5, ENSEMBLE_LIMITS if ensemble else POSTERIOR_LIMITS
    values = {"ratio": ratio, "stable_up_to": low, "unstable_above": high, "seeds": SEEDS}
    against = "their distance from the linear fit" if ensemble else "the posterior sd within one"
    found = f"Across {SEEDS} seeds, fitted parameters vary by {ratio:.2f} times {against}."
    if ensemble:
        values["distance"] = within / 2
        if within / 2 < MATERIAL:
            reason = f"That distance is only {within / 2:.2g} nats a row, too little to judge the ratio by."
            return Finding("skipped", f"{found} {reason}", values)
    status = "passed" if ratio <= low else "caveat" if ratio <= high else "failed"
    return Finding(status, f"{found} Up to {low:g} is stable, and above {high:g} unstable.", values)


def components(subject: Subject) -> Finding:
    if subject.spec.group is None:
        return skipped("Without groups the model has only its additive component.")
    if subject.is_linear:
        return skipped("The fit is itself linear, so there is no difference to split.")
    (rows, _, metric), model = _yardstick(subject), model_of(subject.local)
    own, linear = (item.components(item.observed(rows)) for item in (model, subject.linear))
    norms = component_norms(model, report_of(subject.local))
    active = set(norms.loc[~norms["dormant"].astype(bool), ["parameter", "component"]].itertuples(False, None))
    records = [
        (parameter, name, float(metric[:, at] @ (own[name] - linear[name])[:, at].square()))
        for at, parameter in enumerate(model.link_names)
        for name in COMPONENTS
        if model.problem.varies[at] and name in model.problem.components
    ]
    table = pd.DataFrame(records, columns=["parameter", "component", "share"])
    if not table["share"].sum():
        return skipped("The components of the two fits do not differ.")
    table["share"] /= table["share"].sum()
    table["dormant"] = np.array([record[:2] not in active for record in records])
    dormant, shares = table["share"] @ table["dormant"], table.groupby("component")["share"].sum()
    text = (
        f"Of the squared difference from the linear fit, {shares.max():.0%} is in the {shares.idxmax()} component, and "
        f"{dormant:.0%} in components that are dormant in the {subject.name}. More than half would fail."
    )
    return Finding("failed" if dormant > 0.5 else "passed", text, {"dormant_share": dormant}, {"difference": table})


def _yardstick(subject: Subject) -> tuple[pd.DataFrame, Tensor, Tensor]:
    """Some rows, the linear fit's z there, and the weight of each entry of z."""
    chosen = MemorySource(subject.rows).subset(ROWS, subject.seed)
    frame, problem = subject.frame.iloc[chosen.row.numpy()], subject.linear.problem
    rows, z = subject.linear.observed(frame), _moments(subject.linear, frame)[0]
    information = problem.information(z, rows, problem.score(z, rows)).diagonal(0, -2, -1)
    return frame, z, information * (chosen.weight / chosen.weight.sum())[:, None]


def _moments(model: Model, frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
    """The posterior mean and variance of z."""
    latent = model.predictor.latent(model.observed(frame))
    mean, covariance = latent.centre, total_covariance(latent)
    squares = (latent.mean - mean).square() + (0 if covariance is None else covariance.diagonal(0, -2, -1))
    return mean, torch.tensordot(latent.weights, squares, 1)
