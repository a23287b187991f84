"""What a fit records about its training rows."""

import math
import warnings
from dataclasses import dataclass, field, replace

import pandas as pd
import torch

from anchornet.data import disclosure
from anchornet.errors import FitWarning, public
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.latent import rows_for
from anchornet.model.model import Model
from anchornet.model.predictor import prior_roots
from anchornet.model.problem import UNSTORED
from anchornet.runtime import Runtime
from anchornet.spec.spec import COMPONENTS
from anchornet.training.report import checks, headline
from anchornet.training.report.constant import Constant
from anchornet.training.report.headline import Headline
from anchornet.training.report.population import Population
from anchornet.training.report.training_rows import TrainingRows
from anchornet.training.stages.training import Training

ROWS = 2_000
DORMANT = 0.05


@dataclass(frozen=True, kw_only=True)
class Report:
    rows: int
    norms: dict[str, list[float]]  # the rms of each component and of their "whole", for each entry of z
    mean: float | None  # of the predicted response, where it means something
    largest: float | None  # of the responses
    events: list[int] | None  # how many rows are left-censored, observed, right-censored and interval-censored
    follow_up: float | None  # the longest, if some rows are right-censored
    warnings: list[str]
    notes: list[str]
    shares: list[float] = field(default_factory=list)  # see `variance_shares`
    serial: str | None = None  # a column of dates along which the errors run on, in a fit without time=
    training: TrainingRows | None = None  # files of format 1 have none
    constant: Constant | None = None  # nor this
    population: Population | None = None  # nor this
    headline: Headline | None = None  # nor this
    updates: dict[str, int] = field(default_factory=dict)  # the rows that each took in, by a hash of them all
    holds_rows: bool = field(default=False, metadata=UNSTORED)  # as a fit from a file before format 3 does

    def public(self) -> "Report":
        training = self.training and replace(self.training, matcher=None)
        return replace(self, warnings=public(self.warnings), notes=public(self.notes), training=training)


def describe(model: Model, training: Training) -> Report:
    prepared = training.prepared
    model, source, findings = model.quick, prepared.source, model.predictor.findings
    rows = source.subset(rows_for(model.problem, ROWS))
    share, found, predictive = rows.weight / rows.weight.sum(), model.components(rows), model.predictive(rows)
    whole = sum(found.values()) - model.predictor.references().population
    checked = checks.Checks(model, prepared, rows, predictive)
    held = [] if model.encoder.clock else training.out_of_fold(model)  # the drift has seen those rows
    assert source.sample.y is not None
    highest = source.sample.y if source.sample.upper is None else source.sample.upper
    _, largest = disclosure.outer_range(highest.numpy())
    numeric = predictive.classes is None
    far_tail = checks.far_tail(model, rows, largest)
    events = None if rows.censored is None else source.total(_censoring_counts, 2**16, Runtime())[0].tolist()
    constant = Constant.learn(model.problem, source.sample, model.encoder.outcome.classes)
    return Report(
        rows=prepared.rows,
        norms={name: (share @ value.square()).sqrt().tolist() for name, value in {**found, "whole": whole}.items()},
        mean=float(share.numpy() @ checked.means) if numeric and not far_tail and not model.family.horizon else None,
        largest=largest,
        events=events,
        follow_up=largest if events and events[2] and numeric else None,
        warnings=[*prepared.notes.warnings, *findings.warnings, *checks.run(checked)],
        serial=prepared.serial,
        notes=[*prepared.notes.notes, *findings.notes, *filter(None, [far_tail])],
        shares=variance_shares(model, rows, sum(found.values(), torch.zeros(()))),
        training=TrainingRows.of(model, prepared, (predictive, rows), held),
        constant=constant,
        population=Population.of(model, prepared.frame, prepared.weight),
        headline=headline.measure(model, training, (predictive, rows), held, constant),
    )


def rescored(report: Report, model: Model, rows: Rows, source: Source | None) -> Report:
    """For a model that these unseen rows have made conformal. A linear rival needs the `source` of its training."""
    if report.headline is None or report.constant is None or model.encoder.clock or not len(rows):
        return report
    held = [(model.predictive(rows[:: -(-len(rows) // ROWS)]), rows[:: -(-len(rows) // ROWS)])]
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # of unbounded intervals, said already
        top = headline.scored(model, held, source, report.constant, report.headline.columns)
    return replace(report, headline=top)


def variance_shares(model: Model, rows: Rows, z: torch.Tensor) -> list[float]:
    """Each factor's share of the variance that the columns leave in the first parameter's predictor.

    The rest is a row's own noise. Where that is not a variance of y, the inverse of the mean information stands for it.
    """
    problem, share = model.problem, rows.weight / rows.weight.sum()
    if not problem.groups:
        return []
    moves = problem.jacobian(rows)[:, 0].expand(len(rows), -1)
    found = model.predictor.references()
    between = (moves @ prior_roots(found.spread, found.correlation)).square().sum(-1) @ share
    family, eta = problem.family.latent.given(rows.trials), problem.eta(z, rows)
    noise = share @ family.variance(eta) if family.located else torch.inf
    if not math.isfinite(noise):
        noise = 1 / (share @ family.information(eta)[..., 0, 0])
    return (between / (between.sum() + noise)).tolist()


def _censoring_counts(batch: Rows) -> list[torch.Tensor]:
    assert batch.censored is not None
    return [torch.bincount(batch.censored.long() + 1, minlength=4)]


def component_norms(model: Model, report: Report) -> pd.DataFrame:
    """For each parameter that varies and each component: its rms on the link scale, and whether it is dormant."""
    norms, rows = report.norms, []
    for at, parameter in enumerate(model.link_names):
        for name in COMPONENTS if model.problem.varies[at] else ():
            if name in model.problem.components:
                dormant = norms[name][at] <= DORMANT * norms["whole"][at] + 1e-9
                rows.append((parameter, name, norms[name][at] * float(model.scaling[1, at]), dormant))
    return pd.DataFrame(rows, columns=["parameter", "component", "rms", "dormant"])
