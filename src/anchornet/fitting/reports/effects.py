"""Average effects and effect curves: the same joint draws, with a column set to other values in every row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.errors import warn
from anchornet.fitting.reports import checks, tables
from anchornet.fitting.reports.contrasts import CYCLE_NAMES, Contrast, contrasts, phases
from anchornet.fitting.reports.study import MAX_LEVELS, TREND, Study

RATIOS = ["ratio", "ratio_lower", "ratio_upper"]
COLUMNS = ["column", "contrast", "by", "class", "effect", "lower", "upper", *RATIOS, "importance"]
COLUMNS += ["predicted", "predicted_ratio", "groups"]
GRID = np.linspace(0.02, 0.98, 15)  # the quantiles of a column at which its curve is drawn


def table(
    study: Study, columns: Sequence[str] | None, base: Mapping[str, Any], step: Mapping[str, float], by: str | None
) -> pd.DataFrame:
    columns = [columns] if isinstance(columns, str) else list(study.levels if columns is None else columns)
    for name in (*columns, *base, *step):
        study.check(name)
    sets, shares = study.shares(by)
    usual = _averages(study, study.rows, shares, study.parameter)
    lines: list[dict[str, Any]] = []
    for name in columns:
        for contrast in contrasts(study, name, base.get(name), step.get(name)):
            difference, ratio = _change(study, name, contrast, shares, usual)
            lines += _lines(study, {"column": name, "contrast": contrast.name}, sets, difference, ratio)
        if (slope := f"slope_{name}") in study.fitted.names and study.parameter is None:
            average = _averages(study, study.rows, shares, study.fitted.position(slope))
            about = {"column": name, "contrast": "average slope (link scale)"}
            lines += _lines(study, about, sets, average, torch.full_like(average, torch.nan))
    found = pd.DataFrame(lines, columns=COLUMNS)
    found["importance"] = found["column"].map(_importance(study, columns)).astype(float)
    factors = zip(study.fitted.design.factors, study.new, strict=True)
    found["groups"] = ", ".join(f"{'new' if new else 'these'} groups of {factor.name}" for factor, new in factors)
    wanted = {"by": by is not None, "class": bool(study.chosen), "groups": bool(study.new)}
    wanted |= dict.fromkeys([*RATIOS, "predicted_ratio"], _is_positive(study))
    return found[[name for name in COLUMNS if wanted.get(name, True)]]


def _averages(study: Study, rows: Batch, shares: Tensor, parameter: int | None) -> Tensor:
    """(1 + draws, sets, classes): what `predict` gives, and then the draws with their shrinkage undone."""
    draws = study.drawn(study.debiased, rows, shares, parameter)
    return torch.cat([study.predicted(rows, shares, parameter)[None].expand(-1, *draws.shape[1:]), draws])


def _change(study: Study, name: str, contrast: Contrast, shares: Tensor, usual: Tensor) -> tuple[Tensor, Tensor]:
    if contrast.width is not None:
        shares = shares / torch.tensor(contrast.width)
    before, after = (
        _averages(study, study.rows_with(name, values, contrast.part), shares, study.parameter)
        for values in (contrast.before, contrast.after)
    )
    return after - before, after / before if contrast.width is None else ((after - before) / usual).exp()


def _lines(study: Study, about: dict[str, str], sets: list[str], difference: Tensor, ratio: Tensor) -> Iterator[dict]:
    for at, index in np.ndindex(*difference.shape[1:]):
        differences, ratios = difference[:, at, index].numpy(), ratio[:, at, index].numpy()
        effect, (lower, upper) = differences[1:].mean(), np.quantile(differences[1:], study.tails)
        low, high = np.quantile(differences[1:], [0.05, 0.95])
        if not low <= effect <= high and high > low:
            warn(f"A few extreme draws decide the mean effect of {about['column']!r}, so their median is given.")
        if not lower <= effect <= upper:
            effect = np.median(differences[1:])
        yield {
            **about,
            "by": sets[at],
            "class": study.classes[study.chosen[index]] if study.chosen else None,
            "effect": effect,
            "lower": lower,
            "upper": upper,
            **dict(zip(RATIOS, np.quantile(ratios[1:], [0.5, *study.tails]), strict=True)),
            "predicted": differences[0],
            "predicted_ratio": ratios[0],
        }


def _is_positive(study: Study) -> bool:
    fitted = study.fitted
    if study.parameter is None:
        return bool(study.chosen) or fitted.problem.family.never_negative
    return tables.link_names(fitted)[study.parameter] != fitted.names[study.parameter]


def _importance(study: Study, columns: Sequence[str]) -> dict[str, float]:
    """The rise in mean NLL when a column is shuffled. Empty if the table has no response."""
    fitted, frame = study.fitted, study.frame
    if not {name for term in fitted.design.outcome.terms for name in term.columns} <= set(frame.columns):
        return {}

    def loss(frame: pd.DataFrame) -> float:
        rows = fitted.observed(frame)
        assert rows.y is not None
        return -float(fitted.predictive(rows).log_likelihood(rows.y, rows.censored) @ rows.weight / rows.weight.sum())

    order, usual = np.random.default_rng(study.seed).permutation(len(frame)), loss(frame)
    return {name: loss(study.frame_with(name, frame[name].array[order])) - usual for name in columns}


def warn_of_far_tail(study: Study, largest: float | None) -> None:
    if study.parameter is None and (message := checks.far_tail(study.fitted, study.rows, largest)):
        warn(message)


def curves(study: Study, name: str) -> dict[str, pd.DataFrame]:
    """What `predict` gives with the column at each of its values, by the title of the axis.

    A date has one curve for its trend and one for each of its cycles, each with the others left as they are.
    """
    study.check(name)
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
    pooled = any(name in item.term.columns for item in study.fitted.design.pooled.values())
    posterior = study.debiased if pooled else study.fitted.averaged  # only its draws carry the doubt about a level
    for shown, value in values.items():
        rows = study.rows_with(name, value, part)
        draws = study.drawn(posterior, rows, shares, study.parameter)[:, 0, -1]
        mean = float(study.predicted(rows, shares, study.parameter)[0, -1])
        lines.append((shown, mean, *np.quantile(draws.numpy(), study.tails)))
    return pd.DataFrame(lines, columns=["value", "mean", "lower", "upper"])
