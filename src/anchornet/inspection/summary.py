"""The summary: one screen of what a decision needs, and on request the model's own figures."""

import textwrap

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.display import Heading, Section
from anchornet.families import Family
from anchornet.inspection import tables
from anchornet.model.model import Model
from anchornet.training.report import errors
from anchornet.training.report.headline import OWN, Headline
from anchornet.training.report.report import Report, component_norms

LISTED_HEAPS = 6
LISTED = 4  # warnings, and as many notes, which fill one screen beside the rest
FORMULA = 160  # characters: two lines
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


def render(model: Model, report: Report, claims: list[str], *, details: bool) -> Text:
    top = report.headline
    columns = _main_columns(model, top) if top else []
    blocks = [
        _title(model, report, details=details),
        "\n".join(claims),
        *(_errors(model, top) if top else []),
        "\n".join(
            [*columns, *_shares(model, report), *_remarks(model, report), *([] if claims else [unproved(model)])]
        ),
        listed(report.warnings, report.notes, details=details),
    ]
    if details:
        blocks += [Heading("Details"), *_references(model, report), *_drift(model), "\n".join(_figures(model, report))]
        blocks.append(THEORY if model.spec.method.theory else "")
    return Text.of([block for block in blocks if len(block)])


def listed(warnings: list[str], notes: list[str], *, details: bool) -> str:
    most = None if details else LISTED
    lines = [f"Warning: {warning}" for warning in warnings[:most]] or ["There are no warnings."]
    lines += [f"- {note}" for note in notes[:most]]
    rest = {"warning(s)": len(warnings) - LISTED, "note(s)": len(notes) - LISTED}
    if most and (more := [f"{count:,} more {kind}" for kind, count in rest.items() if count > 0]):
        lines.append(f"summary(details=True), or --details, has {' and '.join(more)}.")
    return "\n".join(lines)


def unproved(model: Model) -> str:
    spec = model.spec
    return UNPROVABLE if spec.time or spec.weights or spec.censors else UNPROVED


def _title(model: Model, report: Report, *, details: bool) -> str:
    factors = model.encoder.factors
    groups = " in " + " and ".join(f"{len(own):,} groups of {own.name!r}" for own in factors) if factors else ""
    each = [f"{name}: {text}" for name, text in (model.spec.formulas or {}).items()] or [model.spec.formula]
    lines = [
        *(text if details else textwrap.shorten(text, FORMULA, placeholder=" ...") for text in each),
        f"family {model.family.name}, method {model.spec.method.name}, {report.rows:,} rows{groups}",
    ]
    if held := model.spec.monotone:
        ways = (f"never {'falls' if sign > 0 else 'rises'} with {name!r}" for name, sign in held.items())
        lines.append(f"The predicted mean {', and '.join(ways)}.")
    if report.events:
        left, events, right, *between = report.events
        sides = {"right": right, "left": left, "interval": sum(between)}
        censored = "".join(f", {count:,} {side}-censored" for side, count in sides.items() if count)
        causes = model.encoder.outcome.causes
        lines.append(f"{events:,} events{f' of the causes {repr(list(causes))[1:-1]}' if causes else ''}{censored}")
    return "\n".join(lines)


def _references(model: Model, report: Report) -> list[Section]:
    factors, references = model.encoder.factors, tables.references(model).select_dtypes("number")
    spreads = references.iloc[1 : 1 + len(factors), ::2]
    table = pd.DataFrame(references.iloc[0].to_numpy().reshape(-1, 2), model.link_names, ["reference", "sd"])
    for at, factor in enumerate(factors):
        table[f"between {factor.name}"] = spreads.iloc[at].to_numpy()
    for row in component_norms(model, report).itertuples():
        table.loc[row.parameter, f"{row.component} rms"] = f"{row.rms:.3g} dormant" if row.dormant else f"{row.rms:.3g}"
    scale = "warped" if model.family.warped else "link"
    legend = f"A reference is a parameter's mean on the {scale} scale, and an rms is how far the columns move it."
    if factors:
        legend += '\n"between" is the sd between groups. A dormant component hardly moves the parameter.'
    legend += "".join(
        f"\n{own.name!r} lies within {', '.join(map(repr, own.parents))}." for own in factors if own.parents
    )
    if (root := model.predictor.references().correlation) is not None:
        slopes = zip(model.names[model.problem.p :], (root[0] @ root[0, 0])[model.problem.p :].tolist(), strict=True)
        legend += "".join(
            f"\nA group's {name} has a correlation of {own:.2f} with its {model.link_names[0]}." for name, own in slopes
        )
    return [display.cells(table, 4, "constant"), legend]


def _shares(model: Model, report: Report) -> list[str]:
    if not report.shares:  # nor have files of format 1
        return []
    pairs = zip(model.encoder.factors, report.shares, strict=True)
    each = " and ".join(f"{share:.1%} lies between groups of {own.name!r}" for own, share in pairs)
    return [f"Of the unexplained variance, {each}."]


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
    """What changes the reading of a prediction."""
    family, classes, lines = model.family, model.encoder.outcome.classes, []
    if family.name == "bernoulli" and classes:
        lines.append(f"The probability is that of {classes[1]!r}.")
    if family.cures:
        lines.append("Some rows never have the event, as far as the follow-up shows.")
    if family.horizon:
        lines.append(f"Few rows were followed beyond {family.horizon:g}, so it gives no mean.")
    elif family.warped:
        lines.append(_describe_warp(family))
    elif family.heaps and family.kind == "continuous":
        lines.append(f"The response was never below {family.reach[0]:g}, and no prediction is.")
    if report.updates:
        lines.append(
            f"{sum(report.updates.values()):,} later rows have updated it. The scores are of the fit before them."
        )
    return lines


def _figures(model: Model, report: Report) -> list[str]:
    lines = [f"Its stages, in order: {', '.join(stage.title for stage in model.stages)}."]
    if model.family.plain is not model.family:
        lines.append("The noise has the shape of the held-out errors, as a mixture of normals.")
    if report.mean is not None and np.isfinite(report.mean) and report.follow_up is None:
        lines.append(f"The mean predicted response is {report.mean:.5g}.")
    if report.headline and (nll := report.headline.nll) is not None:
        lines.append(f"On the rows of the first table, the negative log likelihood (NLL) is {nll:.3f}.")
    return lines


def _describe_warp(family: Family) -> str:
    (least, most), heaps = family.reach, family.heaps
    parts = [f"is never {side} {end:g}" for side, end in (("below", least), ("above", most)) if np.isfinite(end)]
    if heaps:
        values = " or ".join(f"{value:g}" for value in heaps)
        parts.append(f"is often exactly {values}" if len(heaps) <= LISTED_HEAPS else f"piles up at {len(heaps)} values")
    return f"The response {' and '.join(parts)}." if parts else "The response has no bound."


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
        lines[0] += " To save time, the linear fit had only a part of the table."
    if not headline.clear:
        lines.append("These rows are too few or too noisy to tell it from a constant. Evaluate it on more.")
    lines.append(errors.legend(model.problem, model.encoder.outcome.name, headline.figures[OWN]))
    return [errors.table(headline.figures), "\n".join(lines)]


def _main_columns(model: Model, headline: Headline) -> list[str]:
    shares = ", ".join(f"{name} {share:.0%}" for name, share in headline.columns.items())
    others = [name for name, own in (("the time", model.encoder.clock), ("the groups", model.encoder.factors)) if own]
    besides = f", besides {' and '.join(others)}" if others else ""
    return [f"The columns that move its predictions most{besides}: {shares}."] if shares else []
