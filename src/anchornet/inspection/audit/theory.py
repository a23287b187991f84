"""What is proved about the fit, which is the two certificates, and what is open."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from anchornet.errors import FitWarning
from anchornet.features.sources import MemorySource
from anchornet.inspection.audit.finding import Finding, Picture, skipped
from anchornet.inspection.audit.regime import described
from anchornet.inspection.audit.subject import Subject
from anchornet.inspection.risk import certify_risk
from anchornet.kernels import nngp
from anchornet.model import metrics
from anchornet.theory.width import certify_width

WIDTH_ROWS = 32
GIVEN_ROWS = (32, 16, 8, 4)  # the most for which the expansion holds are taken
NOISES = np.geomspace(0.1, 1.0, 11)  # in sds of the response


def risk(subject: Subject, seed: int | None) -> Finding:
    runtime = subject.runtime
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # its printout repeats them
        found = certify_risk(
            subject.fit, subject.records.table, seed=seed, device=runtime.device, progress=runtime.progress
        )
    text = (
        f"On a scale of 0 to 1, the {found.loss} risk is proved to be at most {found.bound:.3f} for a randomised "
        f"predictor, and at most {found.holdout_bound:.3f} for this specification refitted to "
        f"{found.prior_rows:,} of the rows, each with probability {1 - found.delta:.0%}. "
        f"A constant scores about {found.constant_risk:.3f}. "
    )
    if "risk" in subject.fit.guarantees:
        text += "The audited fit has a bound of its own, which is given first."
    else:
        text += "Neither bound covers the audited fit itself: for that, fit with reserve=."
    if vacuous := (least := min(found.bound, found.holdout_bound)) >= found.constant_risk:
        text = f"The proved bound on a refit's risk, {least:.3f}, is no better than a constant's, so it says nothing."
    return Finding("reported", text, {"certificate": found.to_dict()}, printout=str(found), vacuous=vacuous)


def width(subject: Subject, seed: int | None) -> Finding:
    if subject.network is None:
        return skipped(f"The {subject.name} has no network.")
    x = MemorySource(subject.rows).subset(WIDTH_ROWS, subject.seed).x
    problem = subject.model.problem
    outputs = problem.q if subject.plain and subject.plain.finite else problem.family.leading
    found = certify_width(subject.network, x, outputs=outputs, seed=seed)
    least, record = found.confident(), found.to_dict()
    labels = {"bound": "at most {}", "confident": "at most {}", "coupling": "{} in one coupling"}
    figures = [
        f"{label.format(f'{record[name]:.3g}')} ({record['status'][name]})"
        for name, label in labels.items()
        if record[name] is not None and (name != "confident" or record[name] != found.bound)
    ]
    scope = f"This is about the prior of {described(subject)}. It says nothing about the trained network."
    text = (
        f"At {len(x)} of the rows, the prior's distance from its Gaussian process is {', '.join(figures) or 'unknown'}"
        f", for {'an output' if outputs == 1 else f'{outputs} outputs'} of size {found.size:.3g}. {scope}"
    )
    if vacuous := least is None or least >= found.size:
        text = "No bound on the prior's distance from its Gaussian process is below the size of the output."
    pictures = {"width": Picture("Distance against width", scope, found.plot)}
    return Finding("reported", text, {"certificate": record, "scope": scope}, {}, pictures, str(found), vacuous)


def posterior(subject: Subject) -> Finding:
    """The expansion is for one hidden layer and normal noise, so those stand in for the fit's own."""
    if subject.network is None or not subject.network.depth:
        return skipped(f"The {subject.name} has no hidden layer.")
    if subject.model.family.kind == "label" and len(subject.fit.classes or ()) > 2:
        return skipped("It needs a response that can be read as a number.")
    net = replace(subject.network, width=subject.network.widths[-1], depth=1)
    rows = subject.rows[np.random.default_rng(subject.seed).permutation(len(subject.rows))[: 2 * WIDTH_ROWS]]
    x, y = rows.x.double().numpy(), np.asarray(rows.y)
    if len(y) <= WIDTH_ROWS or not y.std():
        return skipped("It needs more rows, whose responses differ.")
    y = (y - y.mean()) / y.std()
    noise = _likeliest_noise(nngp(net, x), y)
    for count in GIVEN_ROWS:
        given = x[:count], y[:count]
        found = certify_width(net, x[WIDTH_ROWS:], seed=subject.seed, given=given, noise=noise).posterior
        assert found is not None
        if found.shift is not None:
            text = (
                f"{found.describe_shift().removesuffix('.')}, in sds of the response, for a Bayesian network with one "
                f"hidden layer of width {net.width:,} that has seen {count} of the rows. More rows or layers would "
                "usually move it further."
            )
            return Finding("reported", text, {"posterior": found.to_dict()})
    return skipped("The network is too narrow for an expansion in 1 / width.")


def _likeliest_noise(kernel: np.ndarray, y: np.ndarray) -> float:
    return float(max(NOISES, key=lambda sd: stats.multivariate_normal.logpdf(y, cov=kernel + sd**2 * np.eye(len(y)))))


def questions(subject: Subject, found: Mapping[str, Finding]) -> Finding:
    def evidence(name: str, text: str = "") -> str:
        finding = found[name]
        if not finding.ran:
            return f"Skipped. {finding.summary}"
        return text.format(**finding.values) or finding.summary.split(". ")[0].rstrip(".") + "."

    optimiser = evidence("optimisation_gap", "Restarts end within {largest:.3f} nats a row of the best of them.")
    answers = {
        "Does a network that learns features tend to the truth?": evidence("regime"),
        "How fast does it, under Adam or momentum?": optimiser,
        "Does it adapt to a smoothness that is unknown?": evidence("prediction"),
        "Do posterior intervals cover as often as they say?": evidence("calibration"),
        "How does finite width change the posterior?": evidence("finite_width"),
        "Do the symmetries of the weights matter?": evidence("stability"),
        "What happens outside the training data?": _outside(subject) if found["calibration"].ran else "Not measured.",
    }
    text = "Theory answers none of these for a trained network. The evidence is about this fit and these rows only."
    return Finding("reported", text, {}, {"evidence": pd.DataFrame(answers.items(), columns=["question", "evidence"])})


def _outside(subject: Subject) -> str:
    own, weight = subject.held_out[subject.name], subject.scored_weight
    outside, advice = own["outside"], "Predictions flag such rows as extrapolating."
    if outside.all() or not outside.any():
        return f"{'Every' if outside.any() else 'No'} held-out row lay outside its refit's training data. {advice}"
    there, elsewhere = (metrics.mean(own["nll"][rows], weight[rows]).value for rows in (outside, ~outside))
    return f"{outside.sum():,} held-out row(s) lay outside it, with NLL {there:.2f} against {elsewhere:.2f}. {advice}"
