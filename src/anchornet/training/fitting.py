"""From a prepared table to a model: the method learns a predictor, and then each learner its stage."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
import torch

from anchornet import failures
from anchornet.features.sources import MemorySource, Source
from anchornet.model.model import Model, Stage
from anchornet.model.predictor import Findings, Fold, Predictor
from anchornet.model.stages.unknowns import Unknowns
from anchornet.runtime import Runtime
from anchornet.spec.spec import Spec
from anchornet.threads import single_thread, torch_threads
from anchornet.training.drift.fitting import detrended
from anchornet.training.folds.stopping import with_validation
from anchornet.training.preparation.prepared import Prepared, prepare
from anchornet.training.stages.balance import learn_balance
from anchornet.training.stages.drift import learn_drift
from anchornet.training.stages.family import settled
from anchornet.training.stages.monotone import learn_monotone
from anchornet.training.stages.neighbours import learn_neighbours
from anchornet.training.stages.novelty import learn_support, with_novelty
from anchornet.training.stages.small_sample import learn_small_sample
from anchornet.training.stages.training import Training

Learner = Callable[[Model, Training], Stage | None]  # is given the model with the stages before its own

# In the order of their stages. One that keeps a promise must see the others' work, so a new learner goes before it.
LEARNERS: list[Learner] = [
    learn_drift,
    learn_neighbours,
    learn_balance,
    lambda *_: Unknowns(),
    learn_small_sample,
    learn_monotone,
]


class Learnt(NamedTuple):
    model: Model
    training: Training


def train(prepared: Prepared, runtime: Runtime) -> Learnt:
    threads = torch_threads() if prepared.method.threaded else single_thread()
    with threads, torch.inference_mode(False), torch.no_grad(), failures.counting() as tally:
        source = _source(prepared)
        predictor = prepared.method.fit(prepared.problem, _trained_on(prepared, source), prepared.spec.seed, runtime)
        model, training = with_stages(prepared, predictor, source, runtime)
    findings = _with_failures(model.predictor.findings, tally)
    return Learnt(replace(model, predictor=replace(model.predictor, findings=findings)), training)


def refit(spec: Spec, frame: pd.DataFrame, runtime: Runtime) -> Model:
    """Everything is learnt again, scaling and levels included."""
    return train(prepare(spec, frame, runtime), runtime).model


def with_stages(prepared: Prepared, predictor: Predictor, source: Source, runtime: Runtime) -> Learnt:
    folds, predictor = predictor.findings.folds, replace(predictor, findings=replace(predictor.findings, folds=[]))
    if prepared.validation is not None and not folds:
        folds = [Fold(predictor, source.sample[prepared.source.rows :])]
    training = Training(prepared, source, folds, runtime)
    support, held = learn_support(prepared.source.sample, prepared.encoder.numeric)
    model = Model(prepared.spec, prepared.encoder, prepared.settings, predictor, support)
    model = settled(model, training)
    for learn in LEARNERS:
        model = model.then(learn(model, training))
    model = with_novelty(model, held)
    model.problem.release()
    return Learnt(model, training)


def _source(prepared: Prepared) -> Source:
    source = prepared.source
    if prepared.validation is not None:
        source = MemorySource(with_validation(source.sample, prepared.validation.rows))
    clock = prepared.encoder.clock
    return source if clock is None else MemorySource(detrended(prepared.problem, source.sample, clock))


def _trained_on(prepared: Prepared, source: Source) -> Source:
    """Only a method that stops early is shown the validation rows."""
    if prepared.validation is None or prepared.method.stops_early:
        return source
    return MemorySource(source.sample[: prepared.source.rows])


def _with_failures(findings: Findings, tally: Counter[str]) -> Findings:
    setbacks = [str(what) for what in tally if isinstance(what, failures.Setback)]
    counts = ", ".join(f"{count:,} {what}" for what, count in tally.most_common() if what not in setbacks)
    notes = [f"These came out infinite or undefined, and were set aside: {counts}."] if counts else []
    return replace(findings, notes=[*findings.notes, *notes], warnings=[*findings.warnings, *setbacks])
