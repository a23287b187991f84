"""Average effects and effect curves: the same joint draws, with a column set to other values in every row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.errors import warn
from anchornet.features.blocks.levels import level_codes
from anchornet.features.rows import Rows
from anchornet.inspection import tallies
from anchornet.inspection.effects.contrasts import CYCLE_NAMES, Contrast, contrasts, phases
from anchornet.inspection.effects.study import MAX_LEVELS, TREND, Study
from anchornet.inspection.effects.targets import Mean
from anchornet.model import importance
from anchornet.model.stages.drift.stage import timeline_in
from anchornet.training.report import checks
from anchornet.training.report.report import Report

RATIOS = ["ratio", "ratio_lower", "ratio_upper"]
TALLIES = ["rows", "exposure", "events"]
COLUMNS = ["column", "contrast", "by", "class", "effect", "lower", "upper", *RATIOS, "importance"]
COLUMNS += ["predicted", "predicted_ratio", "groups", *TALLIES, *(f"base_{name}" for name in TALLIES)]
UNFOLLOWED = 0.02  # the chance of outliving the follow-up, above which a mean rests on the family's tail
GRID = np.linspace(0.02, 0.98, 15)  # the quantiles of a column at which its curve is drawn


def table(
    study: Study, columns: Sequence[str] | None, base: Mapping[str, Any], step: Mapping[str, float], by: str | None
) -> pd.DataFrame:
    usual_columns = [name for name in study.levels if not study.model.encoder.is_coordinate(name)]
    columns = [columns] if isinstance(columns, str) else list(usual_columns if columns is None else columns)
    for name in (*columns, *base, *step):
        study.check(name)
    sets, shares = study.shares(by)
    usual = _averages(study, study.rows, shares, study.parameter)
    lines: list[dict[str, Any]] = []
    counts = tallies.counted(study.model, study.whole, tallies.weights_in(study.model, study.whole), study.chosen)
    members = study.sets(by, study.whole)[0] == np.arange(len(sets))[:, None]
    for name in columns:
        found_contrasts = contrasts(study, name, base.get(name), step.get(name))
        for contrast, difference, ratio in _changes(study, name, found_contrasts, shares, usual):
            behind = _behind(study.whole, name, contrast, counts, members)
            lines += _lines(study, {"column": name, "contrast": contrast.name}, sets, difference, ratio, behind)
        if (slope := f"slope_{name}") in study.model.names and study.parameter is None:
            average = _averages(study, study.rows, shares, study.model.position(slope))
            about = {"column": name, "contrast": "average slope (link scale)"}
            behind = {key: members @ own.astype(float) for key, own in counts.items()}
            lines += _lines(study, about, sets, average, torch.full_like(average, torch.nan), behind)
    found = pd.DataFrame(lines, columns=COLUMNS)
    found["importance"] = found["column"].map(_importance(study, columns)).astype(float)
    factors = zip(study.model.encoder.factors, study.new, strict=True)
    found["groups"] = ", ".join(f"{'new' if new else 'these'} groups of {factor.name}" for factor, new in factors)
    wanted = {"by": by is not None, "class": bool(study.chosen), "groups": bool(study.new)}
    wanted |= dict.fromkeys([*RATIOS, "predicted_ratio"], _is_positive(study))
    wanted |= {prefix + name: name in counts for name in TALLIES for prefix in ("", "base_")}
    return found[[name for name in COLUMNS if wanted.get(name, True)]]


def _averages(study: Study, rows: Rows, shares: Tensor, parameter: int | None) -> Tensor:
    """(1 + draws, sets, classes): what `predict` gives, and then the draws with their shrinkage undone."""
    draws = study.drawn(study.model.for_effects, rows, shares, parameter)
    return torch.cat([study.predicted(rows, shares, parameter)[None].expand(-1, *draws.shape[1:]), draws])


def _changes(
    study: Study, name: str, listed: Iterator[Contrast], shares: Tensor, usual: Tensor
) -> Iterator[tuple[Contrast, Tensor, Tensor]]:
    """Each contrast with its difference and its ratio. Those that share a base evaluate it once."""
    base, before = None, usual
    for contrast in listed:
        own = shares if contrast.width is None else shares / torch.tensor(contrast.width)
        if contrast.before is not base:
            base = contrast.before
            before = _averages(study, study.rows_with(name, base, contrast.part), own, study.parameter)
        after = _averages(study, study.rows_with(name, contrast.after, contrast.part), own, study.parameter)
        yield contrast, after - before, after / before if contrast.width is None else ((after - before) / usual).exp()


def _behind(
    frame: pd.DataFrame, column: str, contrast: Contrast, counts: dict[str, np.ndarray], members: np.ndarray
) -> dict:
    """Each tally for the level and for its base, or else for all the rows: (sets, classes)."""
    if not contrast.of_levels:
        return {name: members @ own.astype(float) for name, own in counts.items()}
    codes = level_codes(frame[column], [contrast.before, contrast.after])
    sides = {"": members & (codes == 1), "base_": members & (codes == 0)}
    return {prefix + name: rows @ own.astype(float) for prefix, rows in sides.items() for name, own in counts.items()}


def _lines(
    study: Study, about: dict[str, str], sets: list[str], difference: Tensor, ratio: Tensor, behind: dict
) -> Iterator[dict]:
    for at, index in np.ndindex(*difference.shape[1:]):
        differences, ratios = difference[:, at, index].numpy(), ratio[:, at, index].numpy()
        effect, (lower, upper) = differences[1:].mean(), np.quantile(differences[1:], study.tails)
        low, high = np.quantile(differences[1:], [0.05, 0.95])
        if not low <= effect <= high and high > low:
            warn(f"A few extreme draws decide the mean effect of {about['column']!r}, so their median is given.")
        if not lower <= effect <= upper:
            effect = np.median(differences[1:])
        with np.errstate(invalid="ignore"):  # a quantity of either sign has no ratio, and none is shown
            of_ratio = np.quantile(ratios[1:], [0.5, *study.tails])
        yield {
            **about,
            "by": sets[at],
            "class": study.classes[study.chosen[index]] if study.chosen else None,
            "effect": effect,
            "lower": lower,
            "upper": upper,
            **dict(zip(RATIOS, of_ratio, strict=True)),
            "predicted": differences[0],
            "predicted_ratio": ratios[0],
            **{name: own[at, index] for name, own in behind.items()},
        }


def _is_positive(study: Study) -> bool:
    model = study.model
    if study.parameter is None:
        return bool(study.chosen) or study.target.is_positive(model.family)
    return model.link_names[study.parameter] != model.names[study.parameter]


def _importance(study: Study, columns: Sequence[str]) -> dict[str, float]:
    """The rise in mean NLL when a column is shuffled. Empty if the table has no response."""
    model, frame = study.model, study.frame
    if not tallies.has_responses(model, frame):
        return {}
    rows = model.observed(frame)
    if (timeline := timeline_in(model)) and timeline.is_observed(rows).any():
        return {}  # the drift has taken in those very responses, so any change would seem a disaster
    return importance.rises_in_nll(model, rows, columns, study.seed)


def warn_of_far_tail(study: Study, report: Report) -> None:
    """Where the family's tail decides the figure, and not the rows."""
    if study.parameter is not None:
        return
    message = None if report.follow_up is None else _beyond_follow_up(study, report.follow_up)
    if message is None and study.target == Mean():
        message = checks.far_tail(study.model, study.rows, report.largest)
    if message:
        warn(message)


def _beyond_follow_up(study: Study, end: float) -> str | None:
    predictive = study.model.predictive(study.rows[:: math.ceil(len(study.rows) / checks.TAIL_ROWS)])
    beyond = predictive.survival(end).mean()
    if beyond <= UNFOLLOWED or study.target.reach(predictive) <= end:
        return None
    return (
        f"No row was followed beyond {end:g}, which {beyond:.0%} of them would outlive. So the assumed tail of "
        f"{predictive.family.name!r} decides the {study.title}, and not the data. Ask for of=an.RestrictedMean(time) "
        "or of=an.Survival(time), with a time up to that."
    )


def curves(study: Study, name: str) -> dict[str, pd.DataFrame]:
    """What `predict` gives with the column at each of its values, by the title of the axis.

    A date has one curve for its trend and one for each of its cycles, each with the others left as they are.
    """
    study.check(name)
    if name in study.scored:
        tenths = {(at + 0.5) / 10: study.ranked(name, at / 10, (at + 1) / 10) for at in range(10)}
        return {f"{name}, by the rank of its score": _curve(study, name, tenths)}
    if (levels := study.levels[name]) is not None:
        return {name: _curve(study, name, {str(level): level for level in levels[:MAX_LEVELS]})}
    x = study.numbers(name)
    grid = np.unique(np.nanquantile(x, GRID, method="nearest"))
    if name not in study.dates:
        return {name: _curve(study, name, dict(zip(grid, grid, strict=True)))}
    cycles = study.dates[name].cycles
    trend = _curve(study, name, dict(zip(pd.to_datetime(grid, unit="D"), grid, strict=True)), TREND)
    found = {f"{name}, trend" if cycles else name: trend}
    return found | {f"{name}, {CYCLE_NAMES[cycle]}": _curve(study, name, phases(cycle, x), cycle) for cycle in cycles}


def _curve(study: Study, name: str, values: dict[Any, Any], part: str | None = None) -> pd.DataFrame:
    shares, lines = study.shares()[1], []
    pooled = any(name in item.term.columns for item in study.model.encoder.pooled.values())
    model = study.model.for_effects if pooled else study.model  # only its draws carry a level's own error
    for shown, value in values.items():
        rows = study.rows_with(name, value, part)
        draws = study.drawn(model, rows, shares, study.parameter)[:, 0, -1]
        mean = float(study.predicted(rows, shares, study.parameter)[0, -1])
        lines.append((shown, mean, *np.quantile(draws.numpy(), study.tails)))
    return pd.DataFrame(lines, columns=["value", "mean", "lower", "upper"])
