"""What the fit found: its main columns, where it gains, and its references and components."""

from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import torch

from anchornet.auditing.finding import Finding, Picture, skipped
from anchornet.auditing.subject import LINEAR, Subject
from anchornet.data import disclosure
from anchornet.data.batches import MemorySource
from anchornet.data.encoding.inputs import Input
from anchornet.data.encoding.levels import LevelInput
from anchornet.data.encoding.numbers import NumberInput
from anchornet.fitting import RestrictedMean, fitted_of, report_of
from anchornet.fitting.reports import effects, importance, metrics, summary
from anchornet.fitting.reports.study import Study
from anchornet.methods import inference
from anchornet.plots import structure
from anchornet.plots.effects import effect_curves

MAIN_COLUMNS = 3
ROWS, DRAWS = 200, 200  # for an effect curve
SHUFFLED_ROWS = 500
LEVELS = 6  # of one column, the commonest
SHOWN_NORMS = 15
WARPED_SCORES = torch.linspace(-3, 3, 400, dtype=torch.float64)


def ranked_inputs(subject: Subject) -> list[tuple[Input, float]]:
    """By the rise in NLL when an input is shuffled. Shuffling encoded rows spares encoding the table for each."""
    fitted, rows = subject.fitted.quick, MemorySource(subject.rows).subset(SHUFFLED_ROWS, subject.seed)
    order, losses = np.random.default_rng(subject.seed).permutation(len(rows)), []
    design = fitted.design
    shuffled = (importance.with_input_of(design, at, rows, rows[order]) for at in range(len(design.inputs)))
    for own in chain([rows], shuffled):
        values = inference.log_likelihood(fitted.predictive(own), rows)
        losses.append(-float(values @ rows.weight / rows.weight.sum()))
    rises = (loss - losses[0] for loss in losses[1:])
    covariates = design.covariates
    named = (pair for pair in zip(design.inputs, rises, strict=True) if pair[0] in covariates)
    return sorted(named, key=lambda pair: -pair[1])


def columns(subject: Subject, ranked: list[tuple[Input, float]]) -> Finding:
    fitted = subject.fitted
    terms = [*(slope.term for slope in fitted.design.slopes), *(item.term for item, _ in ranked)]
    names = list(dict.fromkeys(name for term in terms for name in term.columns))[:MAIN_COLUMNS]
    if not names:
        return skipped("The formula has no columns.")
    follow_up = report_of(subject.fit).follow_up  # beyond it, the family's tail would decide a mean
    of = RestrictedMean(follow_up) if follow_up and follow_up > 0 and fitted.problem.family.never_negative else None
    study = Study(fitted.quick, subject.records.table, of=of, draws=DRAWS, seed=subject.seed, rows=ROWS)
    for item in (own.public() for own in fitted.design.covariates if isinstance(own, LevelInput) and own.term.plain):
        study.levels[item.term.name] = [level for level in item.levels if not disclosure.is_hidden(level)]
    pictures = {
        f"effect of {name}": Picture(
            f"Effect of {name}",
            f"The {study.title} with {name} set to each value, with 90% intervals. An association, not a cause.",
            partial(effect_curves, effects.curves(study, name), study.title),
        )
        for name in names
        if study.levels[name] != []
    }
    table = pd.DataFrame([(item.term.name, rise) for item, rise in ranked[:10]], columns=["column", "importance"])
    text = f"The main columns are {', '.join(map(repr, names))}. Importance is the rise in NLL when one is shuffled."
    return Finding("reported", text, {"main": names}, {"importance": table}, pictures)


def gains(subject: Subject, ranked: list[tuple[Input, float]]) -> Finding:
    if subject.is_linear or not ranked:
        return skipped("It takes a fit that is not linear, and at least one column.")
    values, records = subject.held_out[LINEAR]["nll"] - subject.held_out[subject.name]["nll"], []
    for item, _ in ranked[:MAIN_COLUMNS]:
        for name, rows in _bins(item, subject.frame[subject.scored]).items():
            if rows.sum() < disclosure.FEW_ROWS:
                continue
            gain = metrics.mean(values[rows], subject.scored_weight[rows])
            clusters = None if subject.clusters is None else pd.factorize(subject.clusters[rows])[0]
            records.append((item.term.name, name, int(rows.sum()), gain.value, gain.error(clusters)))
    table = pd.DataFrame(records, columns=["column", "bin", "rows", "gain", "se"])
    if table.empty:
        return skipped(f"No level or quartile of the main columns has {disclosure.FEW_ROWS} rows.")
    ahead, behind = ((sign * table["gain"] > 2 * table["se"]).sum() for sign in (1, -1))
    text = (
        f"Of {len(table)} quartiles or levels of the main columns, the {subject.name} is ahead of the linear fit by "
        f"two standard errors in {ahead}, and behind in {behind}."
    )
    caption = "Held-out log density above that of the linear fit, with two standard errors."
    picture = Picture(f"Where the {subject.name} gains", caption, partial(structure.gains, table))
    return Finding("reported", text, {}, {"bins": table}, {"gains": picture})


def anatomy(subject: Subject) -> Finding:
    fit, pictures = subject.fit, {}
    norms = summary.component_norms(fitted_of(fit), report_of(fit))
    if fitted_of(fit).problem.groups:
        caption = "Each group with its 90% interval. The line is the population."
        pictures["references"] = Picture("Group references", caption, fit.plot_references)
    if (problem := fitted_of(fit).problem).family.warped:
        warped = problem.origin[0] + problem.unit[0] * WARPED_SCORES
        y = problem.family.from_latent(warped)
        caption = "The response at each value of the warped scale. A flat stretch is a heap, and the grey line no warp."
        draw = partial(structure.warp, warped.numpy(), y.numpy(), subject.fitted.design.outcome.name)
        pictures["warp"] = Picture("The warp", caption, draw)
    if len(norms):
        caption = "How far each component moves each parameter. Parameters are in different units."
        pictures["components"] = Picture("Component norms", caption, partial(structure.norms, norms[:SHOWN_NORMS]))
    text = (
        f"{int(norms['dormant'].sum())} of {len(norms)} components are dormant: their rms is under "
        f"{summary.DORMANT:.0%} of their parameter's whole variation."
    )
    return Finding("reported", text, {}, {"norms": norms}, pictures)


def _bins(item: Input, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """A mask of rows for each level or quartile."""
    values = item.read(frame)
    if isinstance(item, LevelInput):
        common = pd.Series(values[values >= 0]).value_counts().index[:LEVELS]
        return {str(item.levels[code]): values == code for code in sorted(common) if code not in item.rare}
    known, bins, dates = np.isfinite(values), {}, isinstance(item, NumberInput) and item.date
    edges = np.unique(values[known])
    if len(edges) > LEVELS:
        edges = np.quantile(values[known], [0.25, 0.5, 0.75], method="lower")
    position = np.searchsorted(edges, values)
    for index in np.unique(position[known]):
        rows = known & (position == index)
        ends = disclosure.outer_range(values[rows])
        texts = [f"{pd.Timestamp(end, unit='D'):%Y-%m-%d}" if dates else f"{end:.5g}" for end in ends]
        bins[" to ".join(dict.fromkeys(texts))] = rows
    return bins if known.all() else bins | {"(missing)": ~known}
