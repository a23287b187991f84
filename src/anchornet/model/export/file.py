"""The whole graph, which is written only once it has given what the model does."""

import json
import os
import warnings
from collections.abc import Sequence

import numpy as np
import onnxruntime
import pandas as pd
from torch import Tensor

from anchornet.data.io import targets
from anchornet.errors import FitWarning, InputError, check_number
from anchornet.model.distribution import arguments
from anchornet.model.export import operations  # noqa: F401 (which teaches a traced tensor its operations)
from anchornet.model.export.answers import Answers
from anchornet.model.export.columns import Columns
from anchornet.model.export.graph import Graph, as_model, declared
from anchornet.model.export.stages import for_graph
from anchornet.model.export.tracing import InexpressibleError, for_each_row
from anchornet.model.model import Model
from anchornet.model.stages.coverage import Coverage
from anchornet.runtime import replacing
from anchornet.threads import using

QUANTILES = [0.05, 0.5, 0.95]
TOLERANCE = 1e-4  # of a row's sd; for a probability, of that of the class's indicator
ROUGH_TOLERANCE = 1e-5  # the same on the rows that are tried, for a rough graph
ROUGH_TAIL = 0.005  # a level beyond which that is too rough for a quantile
NOVELTY_TOLERANCE = 1e-3


def export(
    model: Model, trial: pd.DataFrame, path: str | os.PathLike[str], quantiles: Sequence[float] | None, level: float
) -> None:
    """`trial` has made-up rows."""
    check_number("level", level, 0, 1)
    if stage := next((own for own in model.stages if own.keeps_rows), None):
        raise InputError(
            f"This fit cannot be exported, since its {stage.title} are training rows. "
            "Fit with the method's option neighbours=False."
        )
    targets.check_replaceable(path, targets.GRAPH)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        encoding = model.encoder.encode(trial)
        predictive = model.flagged(model.predictive(encoding.rows), encoding)
        answers = Answers(for_graph(model), predictive, [], level)
        if quantiles is not None and len(np.ravel(quantiles)) and not answers.has_quantiles:
            raise InputError("Labels have no quantiles. Leave those out: the export gives their probabilities.")
        levels = QUANTILES if quantiles is None else arguments.levels(np.ravel(quantiles), np.size(quantiles)).tolist()
        answers = Answers(answers.model, predictive, levels if answers.has_quantiles else [], level)
        expected = answers.expected(predictive)
    try:
        columns = Columns(model.encoder)
        tails = np.r_[answers.quantiles, answers.tails[:, : -1 if answers.tails.shape[1] > 1 else None].ravel()]
        is_simple = (
            not model.encoder.strata and not model.family.warped and np.abs(tails - 0.5).max() <= 0.5 - ROUGH_TAIL
        )
        for rough in (True, False) if is_simple else (False,):
            content = _built(columns, answers, rough=rough)
            name, gap = _largest_gap(content, columns.feed(trial), expected)
            if gap <= (ROUGH_TOLERANCE if rough else TOLERANCE):
                break
        else:
            raise InputError(
                f"The export's {name!r} misses that of predict by {gap:.2g} sds, so nothing was written. "
                "Save the fit, and score with predict."
            )
    except InexpressibleError as error:
        raise InputError(f"This fit cannot be exported, since ONNX cannot express {error}.") from None
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _built(columns: Columns, answers: Answers, *, rough: bool) -> bytes:
    graph, model = Graph(rough=rough), answers.model
    names: list[str] = []

    def of_row(*tables: Tensor) -> list[Tensor]:
        found = answers.traced(columns.encode(*tables))
        names.extend(found)
        return list(found.values())

    if not (tables := columns.tables(graph)):
        raise InexpressibleError("a fit that reads no column, and so has no rows to count")
    with using(1):
        found = for_each_row(graph, of_row, tables)
    if taken := [name for name in (*columns.measured, *columns.texts) if name in names]:
        raise InputError(
            f"The column {taken[0]!r} has the name of one of the export's outputs. Rename it, and fit again."
        )
    inputs = [declared(name, np.float64, ["rows"]) for name in columns.measured]
    inputs += [declared(name, object, ["rows"]) for name in columns.texts]
    outputs = [
        (value, declared(name, np.float64, ["rows", *like.shape]))
        for name, (value, like) in zip(names, found, strict=True)
    ]
    coverage = model.stage(Coverage)
    notes = {
        "formula": model.spec.formula,
        "family": model.family.name,
        "classes": json.dumps(model.encoder.outcome.classes),
        "dates": json.dumps([name for name in columns.measured if model.encoder.readings[name].kind == "date"]),
        "quantiles": json.dumps(answers.quantiles),
        "level": str(answers.level),
        "coverage": coverage.status if coverage else "estimated",
    }
    return as_model(graph.closed(inputs, outputs), notes).SerializeToString()


def _largest_gap(content: bytes, feed: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> tuple[str, float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    gaps = {}
    for (name, wanted), found in zip(expected.items(), session.run(list(expected), feed), strict=True):
        unit = expected.get("sd", np.ones(len(wanted))).reshape(-1, *[1] * (wanted.ndim - 1))
        if name == "probabilities":
            unit = np.sqrt(wanted * (1 - wanted)).clip(1e-6)
        elif name == "novelty":
            unit = np.array(NOVELTY_TOLERANCE / ROUGH_TOLERANCE)
        with np.errstate(invalid="ignore", divide="ignore"):
            gaps[name] = np.nan_to_num(np.where(found == wanted, 0.0, np.abs(found - wanted) / unit), nan=np.inf).max()
    return max(gaps.items(), key=lambda own: own[1])
