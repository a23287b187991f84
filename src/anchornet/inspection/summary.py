"""The summary: what a decision needs, and then the model's own figures."""

import textwrap

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.display import Heading, Section
from anchornet.families import Family
from anchornet.families.causes import Causes
from anchornet.inspection import tables
from anchornet.model.model import Model
from anchornet.model.stages.coverage import Coverage
from anchornet.training.report import errors
from anchornet.training.report.headline import OWN, Headline
from anchornet.training.report.report import Report, component_norms

LISTED_HEAPS = 6
UNPROVED = "Nothing is proved about this fit. reserve=0.2 (--reserve 0.2) proves its coverage and a bound on its error."
UNPROVABLE = "Nothing is proved about this fit: the proofs do not cover time order, weights or censoring."
THEORY = (
    "The theory of networks is partial: none of it shows that this fit is near the truth, row by row.\n"
    "an.audit(fit, data), or `anchornet audit`, tests it against a linear model and says how far to trust it."
)


class Text(str):
    """A string that a prompt shows as it prints, and a notebook with its tables as tables."""

    blocks: list[Section]

    @classmethod
    def of(cls, blocks: list[Section]) -> "Text":
        text = cls(display.as_text(blocks))
        text.blocks = blocks
        return text

    __repr__ = str.__str__

    def _repr_html_(self) -> str:
        return display.as_html(self.blocks)


def render(model: Model, report: Report, claims: list[str]) -> Text:
    top = report.headline
    warnings = [f"Warning: {warning}" for warning in report.warnings] or ["There are no warnings."]
    columns = _main_columns(model, top) if top else []
    blocks = [
        _title(model, report),
        "\n".join(claims),
        *(_errors(model, top) if top else []),
        "\n".join([*columns, *([] if claims else [unproved(model)]), *warnings]),
        Heading("Details"),
        *_references(model, report),
        *_drift(model),
        "\n".join(_remarks(model, report)),
        "\n".join(f"- {note}" for note in report.notes),
        THEORY if model.spec.method.theory else "",
    ]
    return Text.of([block for block in blocks if len(block)])


def unproved(model: Model) -> str:
    spec = model.spec
    return UNPROVABLE if spec.time or spec.weights or spec.censors else UNPROVED


def _title(model: Model, report: Report) -> str:
    factors = model.encoder.factors
    groups = " in " + " and ".join(f"{len(own):,} groups of {own.name!r}" for own in factors) if factors else ""
    each = [f"{name}: {text}" for name, text in (model.spec.formulas or {}).items()] or [model.spec.formula]
    lines = [
        *(textwrap.shorten(text, 600, placeholder=" ...") for text in each),
        f"family {model.family.name}, method {model.spec.method.name}, {report.rows:,} rows{groups}",
    ]
    if held := model.spec.monotone:
        ways = (f"never {'falls' if sign > 0 else 'rises'} with {name!r}" for name, sign in held.items())
        lines.append(f"The predicted mean {', and '.join(ways)}.")
    if report.events:
        left, events, right, *between = report.events
        more = f", {between[0]:,} interval-censored" if any(between) else ""
        lines.append(f"{events:,} events, {right:,} right-censored, {left:,} left-censored{more}")
    if causes := model.encoder.outcome.causes:
        lines.append(f"The events' causes are {', '.join(map(repr, causes))}.")
    return "\n".join(lines)


def _references(model: Model, report: Report) -> list[Section]:
    factors, references = model.encoder.factors, tables.references(model).select_dtypes("number")
    spreads = references.iloc[1 : 1 + len(factors), ::2]
    table = pd.DataFrame(references.iloc[0].to_numpy().reshape(-1, 2), model.link_names, ["reference", "sd"])
    if len(factors) == 1:
        table["s"] = spreads.iloc[0].to_numpy()
    for row in component_norms(model, report).itertuples():
        table.loc[row.parameter, f"{row.component} rms"] = f"{row.rms:.3g} dormant" if row.dormant else f"{row.rms:.3g}"
    scale = "warped" if model.family.warped else "link"
    legend = f"A reference is a parameter's mean on the {scale} scale, and an rms is how far the columns move it."
    legend += "\ns is the sd between groups." if factors else ""
    if (root := model.predictor.references().correlation) is not None:
        slopes = zip(model.names[model.problem.p :], (root[0] @ root[0, 0])[model.problem.p :].tolist(), strict=True)
        legend += "".join(
            f"\nA group's {name} has a correlation of {own:.2f} with its {model.link_names[0]}." for name, own in slopes
        )
    return [display.cells(table, 5, "constant"), legend, *_factors(model, report, spreads)]


def _factors(model: Model, report: Report, spreads: pd.DataFrame) -> list[Section]:
    if not report.shares:  # nor have files of format 1
        return []
    factors = model.encoder.factors
    table = pd.DataFrame({"groups": [f"{len(own):,}" for own in factors]}, [own.name for own in factors])
    if any(own.parents for own in factors):
        table["within"] = [", ".join(own.parents) for own in factors]
    for name in spreads.columns[model.problem.varies.numpy()] if len(factors) > 1 else ():
        table[f"s of {name}"] = spreads[name].to_numpy()
    table["share of variance"] = [f"{share:.1%}" for share in report.shares]
    return [
        display.cells(table, 5),
        f"Shares are of the variance that the columns leave in the {spreads.columns[0]}; "
        f"{1 - sum(report.shares):.1%} is the rows' own.",
    ]


def _drift(model: Model) -> list[Section]:
    if (clock := model.encoder.clock) is None:
        return []
    unit = "day" if clock.date else "unit of it"
    return [
        display.cells(tables.drift(model), 3, "-"),
        f"The reference drifts along {clock.term.name!r}, and the first table gives its average.\n"
        f"It walks by walk_sd in a {unit}, with a slope of about slope_sd. "
        f"Passing departures halve in half_life{' days' if clock.date else ''}.\n"
        "A training row's prediction has seen that row's response, so for honest errors use an.backtest(...).rows.",
    ]


def _remarks(model: Model, report: Report) -> list[str]:
    family, classes, lines = model.family, model.encoder.outcome.classes, []
    if report.mean is not None and np.isfinite(report.mean) and report.follow_up is None:
        lines.append(f"The mean predicted response is {report.mean:.5g}.")
    elif family.name == "bernoulli" and classes:
        lines.append(f"The probability is that of {classes[1]!r}; its reference is a mean of logits.")
    if isinstance(family, Causes):
        cures = " Some rows never have the event, as far as the follow-up shows." * family.cures
        lines.append(f"Few rows were followed beyond {family.horizon:g}, so it gives no mean.{cures}")
    elif family.warped:
        lines.append(_describe_warp(family))
    elif family.heaps and family.kind == "continuous":
        lines.append(f"The response was never below {family.reach[0]:g}, so the normal's mass below that lies there.")
    if family.plain is not family:
        lines.append("The noise has the shape of the held-out errors, as a mixture of normals.")
    if report.updates:
        lines.append(
            f"{sum(report.updates.values()):,} later rows have updated it. The scores are of the fit before them."
        )
    lines.append(f"Its stages, in order: {', '.join(stage.title for stage in model.stages)}.")
    if model.encoder.clock:  # its training rows' scores say nothing
        return lines
    second = "error rate" if family.kind == "label" else "90% intervals cover"
    more = "" if model.stage(Coverage) else f", {second} {report.scores[1]:.3f}"  # its own ranks would miss that stage
    return [*lines, f"Estimated on {report.scored}: NLL {report.scores[0]:.3f}{more}."]


def _describe_warp(family: Family) -> str:
    (least, most), heaps = family.reach, family.heaps
    parts = [f"is never {side} {end:g}" for side, end in (("below", least), ("above", most)) if np.isfinite(end)]
    if heaps:
        listed = ", ".join(f"{value:g}" for value in heaps) if len(heaps) <= LISTED_HEAPS else f"{len(heaps)} values"
        parts.append(f"has a mass at {listed}, where the NLL is of that mass")
    return f"The response {' and '.join(parts)}." if parts else "The response has no bound and no heap."


def _errors(model: Model, headline: Headline) -> list[Section]:
    clock = model.encoder.clock
    if not headline.figures:
        return ["an.backtest measures how well it forecasts."] if clock else []
    rows = "rows held out of training" if headline.unseen else "training rows, which flatter a fit"
    lines = [f"Estimated on {headline.rows:,} {rows}; fit.evaluate scores rows of your own."]
    if clock and headline.horizon:
        unit = "steps" if clock.step else "days" if clock.date else "units"
        ahead = f"{headline.horizon * clock.span / (clock.step or 1):.3g} {unit}"
        lines = [f"Estimated on {headline.rows:,} later rows, up to {ahead} ahead; an.backtest refits at each origin."]
    if "mase" in headline.figures[OWN]:
        lines.append("MASE is the median's miss, over that of repeating the last season within the same series.")
    if headline.linear_rows:
        lines.append(f"The linear fit had only {headline.linear_rows:,} of the rows.")
    lines.append(errors.legend(model.problem, model.encoder.outcome.name, headline.figures[OWN]))
    return [errors.table(headline.figures), "\n".join(lines)]


def _main_columns(model: Model, headline: Headline) -> list[str]:
    listed = ", ".join(f"{name} {share:.0%}" for name, share in headline.columns.items())
    others = [name for name, own in (("the time", model.encoder.clock), ("the groups", model.encoder.factors)) if own]
    besides = f", besides {' and '.join(others)}" if others else ""
    return [f"The columns that move its predictions most{besides}: {listed}."] if listed else []
