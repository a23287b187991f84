"""What a fit records about its training rows, and the summary that shows it."""

import math
import textwrap
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from anchornet.data.batches import Batch
from anchornet.families import Family
from anchornet.fitting import choice
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.guarantees.sketch import Sketch
from anchornet.fitting.preparation import Prepared
from anchornet.fitting.reports import checks, serial, tables
from anchornet.fitting.reports.population import Population
from anchornet.methods import COMPONENTS, inference
from anchornet.runtime import Runtime

ROWS = 2_000
POPULATION = 32  # rows that stand for the training table in explanations
DORMANT = 0.05
LISTED_HEAPS = 6
THEORY = (
    "The theory of networks is partial: none of it shows that this fit is near the truth, row by row.\n"
    "an.audit(fit, data), or `anchornet audit`, tests it against a linear model and says how far to trust it."
)


class Text(str):
    """A string that a prompt or a notebook shows as it prints."""

    __repr__ = str.__str__


@dataclass(frozen=True, kw_only=True)
class Report:
    rows: int
    norms: dict[str, list[float]]  # the rms of each component and of their "whole", for each entry of z
    scored: str  # the rows that `scores` are of
    scores: list[float]  # the means of `row_scores`
    mean: float | None  # of the predicted response, where it means something
    largest: float | None  # of the responses
    events: list[int] | None  # how many rows are left-censored, observed, right-censored and interval-censored
    follow_up: float | None  # the longest, if some rows are right-censored
    warnings: list[str]
    notes: list[str]
    floor: float | None = None  # of the quantiles: see `choice.floor`
    shares: list[float] = field(default_factory=list)  # see `variance_shares`
    serial: str | None = None  # a column of dates along which the errors run on, in a fit without time=
    sketch: Sketch | None = None  # files of format 1 have none
    population: Population | None = None  # nor this


def describe(fitted: Fitted, prepared: Prepared) -> Report:
    fitted, source, findings = fitted.quick, prepared.source, fitted.posterior.findings
    rows = source.subset(inference.rows_for(fitted.problem, ROWS))
    share, found, predictive = rows.weight / rows.weight.sum(), fitted.components(rows), fitted.predictive(rows)
    whole = sum(found.values()) - fitted.posterior.references().population
    if findings.held_out and not fitted.timeline:  # those scores know nothing of the drift's errors
        scored, scores = f"{findings.held_out.rows:,} stopping rows, which also tuned the fit", findings.held_out.scores
    else:
        scored = f"{len(rows):,} training rows, which flatter the fit"
        scored += " (an.backtest scores forecasts)" if fitted.timeline else ""
        scores = [float(share @ values) for values in inference.row_scores(predictive, rows)]
    assert source.sample.y is not None
    largest = float((source.sample.y if source.sample.upper is None else source.sample.upper).max())
    numeric = predictive.classes is None
    far_tail = checks.far_tail(fitted, rows, largest)
    checked = checks.Checks(fitted, prepared, rows, predictive)
    events = None if rows.censored is None else source.total(_censoring_counts, 2**16, Runtime())[0].tolist()
    along = serial.find(fitted, prepared.frame)
    parts = [source.sample] if prepared.validation is None else [source.sample, prepared.validation]
    seen = Batch.concatenate([replace(own, unknown=None) for own in parts])
    return Report(
        rows=prepared.rows,
        norms={name: (share @ value.square()).sqrt().tolist() for name, value in {**found, "whole": whole}.items()},
        scored=scored,
        scores=scores,
        mean=float(share.numpy() @ checked.means) if numeric and not far_tail else None,
        largest=largest,
        events=events,
        follow_up=largest if events and events[2] and numeric else None,
        warnings=[
            *prepared.notes.warnings,
            *findings.warnings,
            *checks.run(checked),
            *([along.describe()] if along else []),
        ],
        serial=along.column if along else None,
        notes=[*prepared.notes.notes, *findings.notes, *filter(None, [far_tail])],
        floor=choice.floor(fitted.recipe, source.sample),
        shares=variance_shares(fitted, rows, sum(found.values(), torch.zeros(()))),
        sketch=Sketch.of(seen, copies=1 - source.rows / prepared.rows),
        population=Population.of(fitted, prepared.frame, prepared.weight, POPULATION),
    )


def variance_shares(fitted: Fitted, rows: Batch, z: torch.Tensor) -> list[float]:
    """Each factor's share of the variance that the columns leave in the first parameter's predictor.

    The rest is a row's own noise. Where that is not a variance of y, the inverse of the mean information stands for it.
    """
    problem, share = fitted.problem, rows.weight / rows.weight.sum()
    if not problem.groups:
        return []
    moves = problem.jacobian(rows)[:, 0].expand(len(rows), -1)
    between = fitted.posterior.references().spread.square() @ (share @ moves.square())
    family, eta = problem.family.latent.given(rows.trials), problem.eta(z, rows)
    noise = share @ family.variance(eta) if family.located else torch.inf
    if not math.isfinite(noise):
        noise = 1 / (share @ family.information(eta)[..., 0, 0])
    return (between / (between.sum() + noise)).tolist()


def _censoring_counts(batch: Batch) -> list[torch.Tensor]:
    assert batch.censored is not None
    return [torch.bincount(batch.censored.long() + 1, minlength=4)]


def component_norms(fitted: Fitted, report: Report) -> pd.DataFrame:
    """For each parameter that varies and each component: its rms on the link scale, and whether it is dormant."""
    norms, rows = report.norms, []
    for at, parameter in enumerate(tables.link_names(fitted)):
        for name in COMPONENTS if fitted.problem.varies[at] else ():
            if name in fitted.problem.components:
                dormant = norms[name][at] <= DORMANT * norms["whole"][at] + 1e-9
                rows.append((parameter, name, norms[name][at] * float(fitted.scaling[1, at]), dormant))
    return pd.DataFrame(rows, columns=["parameter", "component", "rms", "dormant"])


def _describe_warp(family: Family) -> str:
    (least, most), heaps = family.reach, family.heaps
    parts = [f"is never {side} {end:g}" for side, end in (("below", least), ("above", most)) if np.isfinite(end)]
    if heaps:
        listed = ", ".join(f"{value:g}" for value in heaps) if len(heaps) <= LISTED_HEAPS else f"{len(heaps)} values"
        parts.append(f"has a mass at {listed}, where the NLL is of that mass")
    return f"The response {' and '.join(parts)}." if parts else "The response has no bound and no heap."


def _describe_factors(fitted: Fitted, report: Report, spreads: pd.DataFrame) -> list[str]:
    """Files of format 1 have no shares."""
    factors = fitted.design.factors
    table = pd.DataFrame({"groups": [f"{len(own):,}" for own in factors]}, [own.name for own in factors])
    if any(own.parents for own in factors):
        table["within"] = [", ".join(own.parents) for own in factors]
    for name in spreads.columns[fitted.problem.varies.numpy()] if len(factors) > 1 else ():
        table[f"s of {name}"] = spreads[name].to_numpy()
    if not report.shares:
        return []
    table["share of variance"] = [f"{share:.1%}" for share in report.shares]
    return [
        table.to_string(float_format="{:.5g}".format),
        f"Shares are of the variance that the columns leave in the {spreads.columns[0]}; "
        f"{1 - sum(report.shares):.1%} is the rows' own.",
        "",
    ]


def _describe_drift(fitted: Fitted) -> list[str]:
    if (clock := fitted.design.clock) is None:
        return []
    unit = "day" if clock.date else "unit of it"
    text = (
        f"The reference drifts along {clock.term.name!r}: it walks by walk_sd in a {unit}, with a slope of about "
        "slope_sd, and has passing departures that halve in half_life. The table above gives its average."
    )
    return [tables.drift(fitted).to_string(float_format="{:.3g}".format), textwrap.fill(text, 110), ""]


def render(fitted: Fitted, report: Report, claims: list[str]) -> str:
    problem, names = fitted.problem, tables.link_names(fitted)
    factors = fitted.design.factors
    groups = " in " + " and ".join(f"{len(own):,} groups of {own.name!r}" for own in factors) if factors else ""
    lines = [
        textwrap.shorten(fitted.recipe.formula, 600, placeholder=" ..."),
        f"family {problem.family.name}, method {fitted.recipe.method.name}, {report.rows:,} rows{groups}",
    ]
    if report.events:
        left, events, right, *between = report.events
        more = f", {between[0]:,} interval-censored" if any(between) else ""
        lines.append(f"{events:,} events, {right:,} right-censored, {left:,} left-censored{more}")
    if claims:
        lines += ["", *(textwrap.fill(claim, 110) for claim in claims)]
    references = tables.references(fitted).select_dtypes("number")
    spreads = references.iloc[1 : 1 + len(factors), ::2]
    table = pd.DataFrame(references.iloc[0].to_numpy().reshape(-1, 2), names, ["reference", "sd"])
    if len(factors) == 1:
        table["s"] = spreads.iloc[0].to_numpy()
    for row in component_norms(fitted, report).itertuples():
        table.loc[row.parameter, f"{row.component} rms"] = f"{row.rms:.3g} dormant" if row.dormant else f"{row.rms:.3g}"
    lines += ["", table.to_string(float_format="{:.5g}".format, na_rep="constant"), ""]
    lines += _describe_factors(fitted, report, spreads) + _describe_drift(fitted)
    if report.mean is not None and np.isfinite(report.mean):
        scale = "warped" if problem.family.warped else "link"
        lines.append(f"References are means on the {scale} scale. The mean predicted response is {report.mean:.5g}.")
    elif problem.family.name == "bernoulli" and fitted.design.outcome.classes:
        lines.append(
            f"The probability is that of {fitted.design.outcome.classes[1]!r}; its reference is a mean of logits."
        )
    if problem.family.warped:
        lines.append(_describe_warp(problem.family))
    if report.floor is not None:
        lines.append(f"The response was never below {report.floor:g}, so quantiles and intervals stop there.")
    second = "error rate" if problem.family.kind == "label" else "90% intervals cover"
    lines.append(f"Estimated on {report.scored}: NLL {report.scores[0]:.3f}, {second} {report.scores[1]:.3f}.")
    notes = [f"Warning: {note}" for note in report.warnings] + report.notes
    if notes:
        lines += ["", *(textwrap.fill(note, 110, initial_indent="- ", subsequent_indent="  ") for note in notes)]
    if fitted.recipe.method.theory:
        lines += ["", THEORY]
    return "\n".join(lines)
