"""A checksum shows that a model file is intact, not that it makes sense. A file that does not fails here, not later."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.encoder import Encoding
from anchornet.features.factors import Factor
from anchornet.features.rows import Rows
from anchornet.model.joint.copula import Copula
from anchornet.model.model import Model
from anchornet.model.stages.coverage import Coverage
from anchornet.model.stages.drift.stage import Drift
from anchornet.spec.responses import MAX_RESPONSES
from anchornet.training.guarantees.record import Guarantees
from anchornet.training.report.report import Report


class Contents(NamedTuple):
    """Of a model file."""

    model: Model
    report: Report
    guarantees: Guarantees | None


def check(contents: Contents) -> None:
    """That the parts agree; and then each is used once."""
    model = contents.model
    encoder, problem, predictor, coverage = model.encoder, model.problem, model.predictor, model.stage(Coverage)
    sizes = len(encoder.names), encoder.groups, len(model.family.parameters), len(encoder.slopes)
    _require((problem.inputs, problem.groups, problem.p, problem.q - problem.p) == sizes, "the sizes that it declares")
    _require((problem.levels, problem.starts) == (encoder.pooled_levels, encoder.starts), "the levels that it declares")
    _require((coverage is None) == (contents.guarantees is None), "its guarantees")
    if coverage:
        strata = len(encoder.strata.levels) if encoder.strata else 1
        _require({len(coverage.intervals), len(coverage.sets)} - {0} == {strata}, "its conformal scores")
    _require(
        all(getattr(item, "scale", 1) > 0 for item in (*encoder.slopes, *encoder.blocks)) and min(problem.unit) > 0,
        "its scales",
    )
    _require(all(map(_is_whole, encoder.factors)), "its groups")
    for item in encoder.blocks:
        _require(np.isfinite(item.stand_ins(unseen=False)).all(), "its typical values")
        _require(not isinstance(item, NumberBlock) or not item.lacks(np.array(item.typical)).any(), "its ranges")
    times = {name: "datetime64[us, UTC]" for name, reading in encoder.readings.items() if reading.kind == "date"}
    empty = encoder.observed(
        encoder.read(pd.DataFrame(columns=[*{*encoder.columns, *times}], dtype=object).astype(times))
    )
    rows = empty.apply(lambda tensor: tensor.new_ones(2, *tensor.shape[1:]))
    if problem.levels:
        rows = Rows(**rows.fields() | {"levels": torch.tensor([problem.levels] * 2) - 1})
    _require((encoder.clock is None) == (model.stage(Drift) is None), "its times")
    _require(encoder.clock is None or encoder.clock.span > 0, "its times")
    if problem.groups:
        rows = Rows(**rows.fields() | {"group": torch.tensor([[own[-1], problem.groups] for own in problem.factors]).T})
    for members, latent in ((None, predictor.latent(rows)), (2, predictor.paths(rows, 2, 0))):
        _require(latent.mean.shape == (members or len(latent.weights), 2, problem.q), "its weights")
        _require(all(part is None or part.isfinite().all() for part in latent), "its weights")
        _require(latent.weights.min() >= 0 and abs(latent.weights.sum() - 1) < 1e-4, "its members' shares")
    _require(all(part is None or part.isfinite().all() for part in model.latent(rows)), "its drifts")
    predictive = model.predictive(rows)
    if predictive.classes is not None:
        predictive.probabilities()
    novelty = model.flagged(predictive, Encoding(rows, {}, [])).novelty
    _require(novelty.shape == (2,) and np.isfinite(novelty).all(), "its training rows")
    _require([own.shape for own in model.components(rows).values()] == [(2, problem.q)] * 4, "its components")
    model.joint(rows, 2, 0)


def check_copula(models: list[Model], copula: Copula) -> None:
    _require(2 <= len(models) == len(copula.orders) <= MAX_RESPONSES, "its responses")
    for model, order in zip(models, copula.orders, strict=True):
        _require(len(order) in (0, len(model.encoder.outcome.classes or ())), "its classes")
    angles = copula.at(torch.ones(2, models[0].problem.inputs + len(models), dtype=torch.float64))
    _require(angles.shape == (2, len(copula.angles)) and angles.isfinite().all(), "its correlations")


def _is_whole(factor: Factor) -> bool:
    return len(factor.sources) == len(factor.labels) > 0 and len(factor.groups) > 0


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"{part} make no sense")
