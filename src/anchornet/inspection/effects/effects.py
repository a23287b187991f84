"""Average effects and effect curves: the same joint draws or errors, with a column set to other values in every row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.errors import warn
from anchornet.features.blocks.levels import level_codes
from anchornet.features.rows import Rows
from anchornet.inspection import tallies
from anchornet.inspection.effects import linearised
from anchornet.inspection.effects.contrasts import CYCLE_NAMES, Contrast, contrasts, phases
from anchornet.inspection.effects.study import MAX_LEVELS, TREND, Study
from anchornet.inspection.effects.targets import Incidence, Mean
from anchornet.model import importance
from anchornet.model.stages.drift.stage import timeline_in
from anchornet.spec.formula import parse_term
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
    usual = Averages(study, study.rows, shares, study.parameter)
    lines: list[dict[str, Any]] = []
    counts = tallies.counted(study.model, study.whole, tallies.weights_in(study.model, study.whole), study.chosen)
    if isinstance(study.target, Incidence) and "events" in counts:
        ends = parse_term(str(study.model.encoder.outcome.event)).evaluate(study.whole)
        counts["events"] = counts["events"] * (level_codes(ends, [study.target.cause]) == 0)[:, None]
    members = study.sets(by, study.whole)[0] == np.arange(len(sets))[:, None]
    for name in columns:
        found_contrasts = contrasts(study, name, base.get(name), step.get(name))
        for contrast, figures in _changes(study, name, found_contrasts, shares, usual):
            behind = _behind(study.whole, name, contrast, counts, members)
            lines += _lines(study, {"column": name, "contrast": contrast.name}, sets, figures, behind)
        if (slope := f"slope_{name}") in study.model.names and study.parameter is None:
            average = Averages(study, study.rows, shares, study.model.position(slope))
            about = {"column": name, "contrast": "average slope (link scale)"}
            behind = {key: members @ own.astype(float) for key, own in counts.items()}
            figures = _figures(study, name, average.exact if study.exact else average.drawn, None, exact=study.exact)
            lines += _lines(study, about, sets, figures, behind)
    found = pd.DataFrame(lines, columns=COLUMNS)
    found["importance"] = found["column"].map(_importance(study, columns)).astype(float)
    factors = zip(study.model.encoder.factors, study.new, strict=True)
    found["groups"] = ", ".join(f"{'new' if new else 'these'} groups of {factor.name}" for factor, new in factors)
    wanted = {"by": by is not None, "class": bool(study.chosen), "groups": bool(study.new)}
    wanted |= dict.fromkeys([*RATIOS, "predicted_ratio"], _is_positive(study))
    wanted |= {prefix + name: name in counts for name in TALLIES for prefix in ("", "base_")}
    return found[[name for name in COLUMNS if wanted.get(name, True)]]


@dataclass(frozen=True, eq=False)
class Averages:
    """Each is (1 + any number, sets, classes): what `predict` gives, and then figures with their shrinkage undone."""

    study: Study
    rows: Rows
    shares: Tensor
    parameter: int | None

    @cached_property
    def drawn(self) -> Tensor:
        return self._after_predicted(
            self.study.drawn(self.study.model.for_effects, self.rows, self.shares, self.parameter)
        )

    @cached_property
    def exact(self) -> Tensor:
        return self._after_predicted(linearised.averages(self.study, self.rows, self.shares, self.parameter))

    @cached_property
    def _predicted(self) -> Tensor:
        return self.study.predicted(self.rows, self.shares, self.parameter)

    def _after_predicted(self, found: Tensor) -> Tensor:
        return torch.cat([self._predicted[None].expand(-1, *found.shape[1:]), found])


def _changes(
    study: Study, name: str, listed: Iterator[Contrast], shares: Tensor, usual: Averages
) -> Iterator[tuple[Contrast, dict[str, np.ndarray]]]:
    """Each contrast with its figures. Those that share a base evaluate it once."""
    base, before = None, usual
    can_bend = _is_positive(study) and study.model.link_names[study.parameter or 0] != "mean"
    for contrast in listed:
        own = shares if contrast.width is None else shares / torch.tensor(contrast.width)
        if contrast.before is not base:
            base = contrast.before
            before = Averages(study, study.rows_with(name, base, contrast.part), own, study.parameter)
        after = Averages(study, study.rows_with(name, contrast.after, contrast.part), own, study.parameter)
        sides = (before, after) if contrast.width is None else (usual,)
        exact = study.exact and not (
            can_bend and any(linearised.is_bent(side.exact[1:], probability=bool(study.chosen)) for side in sides)
        )
        low, high = (side.exact if exact else side.drawn for side in (before, after))
        ratio = high / low if contrast.width is None else ((high - low) / (usual.exact if exact else usual.drawn)).exp()
        yield contrast, _figures(study, name, high - low, ratio, exact=exact)


def _figures(
    study: Study, name: str, difference: Tensor, ratio: Tensor | None, *, exact: bool
) -> dict[str, np.ndarray]:
    """Each is (sets, classes)."""
    ratio = torch.full_like(difference, torch.nan) if ratio is None else ratio
    with np.errstate(invalid="ignore", over="ignore"):  # a quantity of either sign has no ratio, and none is shown
        if exact:
            found = [
                *linearised.intervals(study, difference[1:]),
                *np.exp(linearised.intervals(study, ratio[1:].log())),
            ]
        else:
            found = [
                *_of_draws(study, name, difference[1:].numpy()),
                *np.quantile(ratio[1:].numpy(), [0.5, *study.tails], axis=0),
            ]
    named = dict(zip(["effect", "lower", "upper", *RATIOS], found, strict=True))
    return named | {"predicted": difference[0].numpy(), "predicted_ratio": ratio[0].numpy()}


def _of_draws(study: Study, name: str, draws: np.ndarray) -> list[np.ndarray]:
    effect, (lower, upper, low, high) = draws.mean(0), np.quantile(draws, [*study.tails, 0.05, 0.95], axis=0)
    if (~((low <= effect) & (effect <= high)) & (high > low)).any():
        warn(
            f"A few extreme draws decide the mean effect of {name!r}, so their median is given. "
            "A quantile, as of=an.Quantile(level), is steadier."
        )
    return [np.where((lower <= effect) & (effect <= upper), effect, np.median(draws, axis=0)), lower, upper]


def _behind(
    frame: pd.DataFrame, column: str, contrast: Contrast, counts: dict[str, np.ndarray], members: np.ndarray
) -> dict:
    """Each tally for the level and for its base, or else for all the rows: (sets, classes)."""
    if not contrast.of_levels:
        return {name: members @ own.astype(float) for name, own in counts.items()}
    codes = level_codes(frame[column], [contrast.before, contrast.after])
    sides = {"": members & (codes == 1), "base_": members & (codes == 0)}
    return {prefix + name: rows @ own.astype(float) for prefix, rows in sides.items() for name, own in counts.items()}


def _lines(study: Study, about: dict[str, str], sets: list[str], figures: dict, behind: dict) -> Iterator[dict]:
    for at, index in np.ndindex(*figures["effect"].shape):
        named = {"by": sets[at], "class": study.classes[study.chosen[index]] if study.chosen else None}
        yield about | named | {name: own[at, index] for name, own in (figures | behind).items()}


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
    wanted = "the same" if isinstance(study.target, Incidence) else "of=an.RestrictedMean(time) or of=an.Survival(time)"
    return (
        f"No row was followed beyond {end:g}, which {beyond:.0%} of them would outlive. So the assumed tail of "
        f"{predictive.family.name!r} decides the {study.title}, and not the data. Ask for {wanted}, with a time up "
        "to that."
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
