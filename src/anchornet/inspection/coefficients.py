"""A linear fit's table: each term's coefficient as R would code it, with its interval and its test."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import special

from anchornet.inspection.tables import with_scale
from anchornet.model.model import Model
from anchornet.model.stages.drift.stage import timeline_in

INTERCEPT = "(intercept)"


class Line(NamedTuple):
    name: str
    contrast: np.ndarray  # of the intercept and the inputs' slopes


def coefficients(model: Model, level: float) -> pd.DataFrame:
    predictor, (origin, unit), timeline = model.predictor.debiased(), model.scaling.numpy(), timeline_in(model)
    levels, parts = torch.zeros(model.problem.q) + sum(stage.level for stage in model.stages), {}
    for at, parameter in enumerate(model.link_names):
        names, each = zip(*_lines(model, at), strict=True)
        contrasts = torch.from_numpy(np.stack(each))
        mean, sd, freedom = predictor.coefficients(at, contrasts)
        if timeline and (root := timeline.slope_error) is not None and at < len(root):
            sd = sd.hypot((contrasts[:, 1 : 1 + root.shape[1]] @ root[at]).norm(dim=1))
        estimate = unit[at] * mean + contrasts[:, 0] * (origin[at] + unit[at] * levels[at])
        parts[parameter] = pd.DataFrame({"estimate": estimate, "sd": unit[at] * sd, "df": freedom}, list(names))
    table = pd.concat(parts, names=["parameter", "term"])
    if model.family.horizon:
        # A cause's chance trades off against its time. On 300 rows, 90% intervals held 40 to 77% of true slopes.
        table["sd"] = np.nan
    estimate, sd, freedom = (table[name] for name in table)
    margin, t = sd * special.stdtrit(freedom.fillna(np.inf), (1 + level) / 2), (estimate / sd).where(freedom.notna())
    table = table.drop(columns="df").assign(lower=estimate - margin, upper=estimate + margin, t=t, df=freedom)
    table["p"] = 2 * special.stdtr(freedom, -t.abs())
    if ratios := _with_ratios(model):
        chosen = table.loc[table.index.isin(ratios, "parameter"), ["estimate", "lower", "upper"]]
        with np.errstate(over="ignore"):
            table = table.join(np.exp(chosen).set_axis(["ratio", "ratio_lower", "ratio_upper"], axis=1))
    return with_scale(model, table)


def _with_ratios(model: Model) -> list[str]:
    """The parameters on a log or logit scale, if the first is. A slope is on the first one's."""
    family = model.family
    logged = [name for name in model.link_names if name.startswith(("log_", "logit"))]
    slopes = model.link_names[model.problem.p :]
    return logged + slopes if model.link_names[0] in logged and not family.warped else []


def _lines(model: Model, output: int) -> list[Line]:
    """The intercept has every number at 0 and every category at its first level. So has a term, its partners."""
    problem, encoder = model.problem, model.encoder
    fed = set(problem.fed[output] if problem.fed else range(problem.inputs) if problem.varies[output] else ())
    smooth = set(problem.smooth[output] if problem.smooth else ())
    found: dict[frozenset[str], Line] = {}
    bent = {name for span in encoder.spans if smooth & {*span} for name in encoder.names[span.start : span.stop]}

    def add(names: tuple[str, ...], span: range, values: np.ndarray) -> None:
        if len(names) != 1 or names[0] not in bent:
            line = found.setdefault(frozenset(names), Line(":".join(names) or INTERCEPT, np.zeros(1 + problem.inputs)))
            line.contrast[1 + span.start : 1 + span.stop] += values

    add((), range(-1, 0), np.ones(1))
    for item, span in zip(encoder.blocks, encoder.spans, strict=True):
        if span and span[0] in fed:
            add((), span, np.where(np.isin(span, list(smooth)), 0.0, item.baseline))
            for names, values in item.expanded().items():
                if names:
                    add(names, span, values)
    return list(found.values())
