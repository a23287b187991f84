"""What the fit found: its main columns, where it gains, and its references and components."""

from functools import partial

import numpy as np
import pandas as pd
import torch

from anchornet.data import disclosure
from anchornet.features.blocks.block import Block
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.sources import MemorySource
from anchornet.inspection.audit.finding import Finding, Picture, skipped
from anchornet.inspection.audit.subject import LINEAR, Subject
from anchornet.inspection.effects import effects
from anchornet.inspection.effects.study import Study
from anchornet.inspection.effects.targets import RestrictedMean
from anchornet.inspection.fit import model_of, report_of
from anchornet.inspection.plots import structure
from anchornet.inspection.plots.effects import effect_curves
from anchornet.model import importance, metrics
from anchornet.training.report.report import DORMANT, component_norms

MAIN_COLUMNS = 3
ROWS, DRAWS = 200, 200  # for an effect curve
SHUFFLED_ROWS = 500
LEVELS = 6  # of one column, the commonest
SHOWN_NORMS = 15
WARPED_SCORES = torch.linspace(-3, 3, 400, dtype=torch.float64)


def ranked_inputs(subject: Subject) -> list[tuple[Block, float]]:
    """By the rise in NLL when each is shuffled."""
    model, rows = subject.model.quick, MemorySource(subject.rows).subset(SHUFFLED_ROWS, subject.seed)
    named = {
        item.term.name: item for item in model.encoder.covariates if not model.encoder.is_coordinate(item.term.name)
    }
    rises = importance.rises_in_nll(model, rows, named, subject.seed)
    return sorted(((named[name], rise) for name, rise in rises.items()), key=lambda pair: -pair[1])


def columns(subject: Subject, ranked: list[tuple[Block, float]]) -> Finding:
    model = subject.model
    terms = [*(slope.term for slope in model.encoder.slopes), *(item.term for item, _ in ranked)]
    names = list(
        dict.fromkeys(name for term in terms for name in ([term.name] if term.country or term.scored else term.columns))
    )[:MAIN_COLUMNS]
    if not names:
        return skipped("The formula has no columns.")
    follow_up = report_of(subject.fit).follow_up  # beyond it, the family's tail would decide a mean
    of = RestrictedMean(follow_up) if follow_up and follow_up > 0 and model.family.never_negative else None
    study = Study(model.quick, subject.records.table, of=of, draws=DRAWS, seed=subject.seed, rows=ROWS)
    for item in (own.public() for own in model.encoder.covariates if isinstance(own, LevelBlock) and own.term.plain):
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


def gains(subject: Subject, ranked: list[tuple[Block, float]]) -> Finding:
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
    norms = component_norms(model_of(fit), report_of(fit))
    if model_of(fit).problem.groups:
        caption = "Each group with its 90% interval. The line is the population."
        pictures["references"] = Picture("Group references", caption, fit.plot_references)
    if (problem := model_of(fit).problem).family.warped:
        warped = problem.origin[0] + problem.unit[0] * WARPED_SCORES
        y = problem.family.from_latent(warped)
        caption = "The response at each value of the warped scale. A flat stretch is a heap, and the grey line no warp."
        draw = partial(structure.warp, warped.numpy(), y.numpy(), subject.model.encoder.outcome.name)
        pictures["warp"] = Picture("The warp", caption, draw)
    if len(norms):
        caption = "How far each component moves each parameter. Parameters are in different units."
        pictures["components"] = Picture("Component norms", caption, partial(structure.norms, norms[:SHOWN_NORMS]))
    text = (
        f"{int(norms['dormant'].sum())} of {len(norms)} components are dormant: their rms is under "
        f"{DORMANT:.0%} of their parameter's whole variation."
    )
    return Finding("reported", text, {}, {"norms": norms}, pictures)


def _bins(item: Block, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """A mask of rows for each level or quartile."""
    values = item.read(frame)
    if isinstance(item, LevelBlock):
        common = pd.Series(values[values >= 0]).value_counts().index[:LEVELS]
        return {str(item.levels[code]): values == code for code in sorted(common) if code not in item.rare}
    known, bins, dates = np.isfinite(values), {}, isinstance(item, NumberBlock) and item.date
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
