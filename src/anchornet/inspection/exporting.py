"""Whether a fit can be exported, and the made-up rows on which its graph is tried."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
import pandas as pd

from anchornet import families
from anchornet.errors import InputError
from anchornet.model.model import Model
from anchornet.training.report.report import Report

METHODS = ("erm", "linear", "spline")
HORIZON = 0.05  # of the training span: how far ahead half of those rows lie
UNSEEN = "(a level that training lacked)"


def export(
    model: Model, report: Report, path: str | os.PathLike[str], quantiles: Sequence[float] | None, level: float
) -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("An export needs onnx and onnxruntime: install anchornet with the 'export' extra.")
    if model.spec.method.name not in METHODS:
        raise InputError(
            f"The method {model.spec.method.name!r} cannot be exported. Fit with {', '.join(map(repr, METHODS))}."
        )
    if model.family.name not in families.NAMED:
        raise InputError(f"The custom family {model.family.name!r} cannot be exported.")
    if model.family.horizon:
        raise InputError(
            f"An export gives a mean, and {model.family.name!r} has none, so it cannot be exported. "
            "Save it, and score with predict."
        )
    if report.population is None:
        raise InputError("This model file is too old to be exported. Fit it again.")
    from anchornet.model.export import file

    file.export(model, _trial(model, report.population.frame(model)), path, quantiles, level)


def _trial(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    """With forecasts, a new group, a gap and an unseen level among them."""
    encoder, rows = model.encoder, rows.reset_index(drop=True)
    if encoder.strata and encoder.strata.column not in rows:
        rows[encoder.strata.column] = np.resize(np.array(encoder.strata.levels, dtype=object), len(rows))
    if (clock := encoder.clock) and clock.term.plain:
        times, ahead = clock.values(rows), np.linspace(-HORIZON, HORIZON, len(rows)).clip(0) * clock.span
        later = clock.last + ahead * max(1, 2 * clock.step / (HORIZON * clock.span)) - clock.read(rows)
        rows[clock.term.name] = times + (
            pd.to_timedelta(later * (ahead > 0), "D").round("s") if clock.date else later * (ahead > 0)
        )
    needed = set(encoder.terms._replace(covariates=[], products=[]).columns) - {
        term.name for term in encoder.terms.grouping_terms
    }
    kinds = {
        encoder.readings[name].kind == "number": name
        for name in encoder.predicting
        if name not in needed and encoder.readings[name].kind != "date"
    }
    unusual = [rows[:1].assign(**{name: np.nan if is_number else UNSEEN}) for is_number, name in kinds.items()]
    return pd.concat([rows, *unusual], ignore_index=True)
