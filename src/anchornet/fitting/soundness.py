"""A checksum shows that a model file is intact, not that it makes sense. A file that does not fails here, not later."""

import math
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np
import pandas as pd
import torch

from anchornet.data.batches import Batch
from anchornet.data.encoding.factors import Factor
from anchornet.fitting.reports import tables
from anchornet.fitting.result import Fit
from anchornet.methods import inference


def check(result: Fit) -> None:
    """Check the record's types, then use every part once."""
    fitted = result._fitted
    design, problem, posterior = fitted.design, fitted.problem, fitted.posterior
    _require(_conforms(design, type(design)), "its columns")
    _require(all(_conforms(getattr(problem, item.name), item.type) for item in fields(problem)[2:]), "its sizes")
    _require(0 <= fitted.caution <= 10, "its margins for a small table")
    _require(
        all(getattr(item, "scale", 1) > 0 for item in (*design.slopes, *design.inputs)) and min(problem.unit) > 0,
        "its scales",
    )
    _require(all(map(_is_whole, design.factors)), "its groups")
    for item in design.inputs:
        _require(np.isfinite(item.stand_ins(unseen=False)).all(), "its typical values")
    times = {name: "datetime64[us, UTC]" for name, reading in design.readings.items() if reading.kind == "date"}
    empty = design.observed(design.read(pd.DataFrame(columns=[*{*design.columns, *times}], dtype=object).astype(times)))
    rows = empty.apply(lambda tensor: tensor.new_ones(2, *tensor.shape[1:]))
    if problem.levels:
        rows = Batch(**rows.fields() | {"levels": torch.tensor([problem.levels] * 2) - 1})
    _require((design.clock is None) == (fitted.timeline is None), "its times")
    _require(design.clock is None or design.clock.span > 0, "its times")
    if problem.groups:
        rows = Batch(
            **rows.fields() | {"group": torch.tensor([[own[-1], problem.groups] for own in problem.factors]).T}
        )
    for members, field in ((None, posterior.field(rows)), (2, posterior.paths(rows, 2, 0))):
        _require(field.mean.shape == (members or len(field.weights), 2, problem.q), "its weights")
        _require(all(part is None or part.isfinite().all() for part in field), "its weights")
        _require(field.weights.min() >= 0 and abs(field.weights.sum() - 1) < 1e-4, "its members' shares")
    _require(all(part is None or part.isfinite().all() for part in fitted.averaged.field(rows)), "its drifts")
    predictive = fitted.predictive(rows)
    if predictive.classes is not None:
        predictive.probabilities()
    _require(fitted.support.outside(rows.x).shape == (2,), "its training rows")
    _require(np.shape(tables.components(fitted, rows, None)) == (2, 4), "its components")
    inference.joint(posterior, rows, 2, 0)
    result.summary()


def _is_whole(factor: Factor) -> bool:
    return len(factor.sources) == len(factor.labels) > 0 and len(factor.groups) > 0


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"{part} make no sense")


def _conforms(value: Any, annotation: Any) -> bool:
    if isinstance(annotation, UnionType):
        return any(_conforms(value, choice) for choice in get_args(annotation))
    if annotation is list or get_origin(annotation) is list:
        kind = (get_args(annotation) or [str | int | float])[0]
        return isinstance(value, list) and all(_conforms(item, kind) for item in value)
    if get_origin(annotation) is dict:
        return isinstance(value, dict) and all(_conforms(item, get_args(annotation)[1]) for item in value.values())
    if annotation is float:
        return isinstance(value, int | float) and math.isfinite(float(value))
    if not isinstance(value, annotation):
        return False
    return not is_dataclass(value) or all(_conforms(getattr(value, item.name), item.type) for item in fields(value))
