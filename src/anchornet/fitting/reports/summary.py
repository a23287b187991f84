"""What a fit records about its training rows."""

import math
from dataclasses import dataclass, field, replace

import pandas as pd
import torch

from anchornet.data import disclosure
from anchornet.data.batches import Batch
from anchornet.errors import public
from anchornet.fitting import choice
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.guarantees.constant import Constant
from anchornet.fitting.guarantees.training_rows import TrainingRows
from anchornet.fitting.preparation import Prepared
from anchornet.fitting.reports import checks, headline, serial, tables
from anchornet.fitting.reports.headline import Headline
from anchornet.fitting.reports.population import Population
from anchornet.methods import COMPONENTS, inference
from anchornet.runtime import Runtime

ROWS = 2_000
DORMANT = 0.05


@dataclass(frozen=True, kw_only=True)
class Report:
    rows: int
    norms: dict[str, list[float]]  # the rms of each component and of their "whole", for each entry of z
    scored: str  # the rows that `scores` are of
    scores: list[float]  # the means of `row_scores`
    mean: float | None  # of the predicted response, where it means something
    largest: float | None  # of the responses
    events: list[int] | None  # how many rows are left-censored, observed, right-censored and interval-censored
    follow_up: float | None  # the longest, if some rows are right-censored
    warnings: list[str]
    notes: list[str]
    floor: float | None = None  # of the quantiles: see `choice.floor`
    shares: list[float] = field(default_factory=list)  # see `variance_shares`
    serial: str | None = None  # a column of dates along which the errors run on, in a fit without time=
    training: TrainingRows | None = None  # files of format 1 have none
    constant: Constant | None = None  # nor this
    population: Population | None = None  # nor this
    headline: Headline | None = None  # nor this
    holds_rows: bool = field(default=False, metadata={"stored": False})  # as a fit from a file before format 3 does

    def public(self) -> "Report":
        training = self.training and replace(self.training, matcher=None)
        return replace(self, warnings=public(self.warnings), notes=public(self.notes), training=training)


def describe(fitted: Fitted, prepared: Prepared) -> Report:
    fitted, source, findings = fitted.quick, prepared.source, fitted.posterior.findings
    rows = source.subset(inference.rows_for(fitted.problem, ROWS))
    share, found, predictive = rows.weight / rows.weight.sum(), fitted.components(rows), fitted.predictive(rows)
    whole = sum(found.values()) - fitted.posterior.references().population
    checked = checks.Checks(fitted, prepared, rows, predictive)
    if findings.held_out and not fitted.timeline:  # those scores know nothing of the drift's errors
        scored, scores = f"{findings.held_out.rows:,} stopping rows, which also tuned the fit", findings.held_out.scores
    else:
        scored = f"{len(rows):,} training rows, which flatter the fit"
        scores = checked.scores
    assert source.sample.y is not None
    largest = disclosure.outer_range((source.sample.y if source.sample.upper is None else source.sample.upper).numpy())[
        1
    ]
    numeric = predictive.classes is None
    far_tail = checks.far_tail(fitted, rows, largest)
    events = None if rows.censored is None else source.total(_censoring_counts, 2**16, Runtime())[0].tolist()
    along = serial.find(fitted, prepared.frame)
    constant = Constant.learn(fitted.problem, source.sample, fitted.design.outcome.classes)
    return Report(
        rows=prepared.rows,
        norms={name: (share @ value.square()).sqrt().tolist() for name, value in {**found, "whole": whole}.items()},
        scored=scored,
        scores=scores,
        mean=float(share.numpy() @ checked.means) if numeric and not far_tail else None,
        largest=largest,
        events=events,
        follow_up=largest if events and events[2] and numeric else None,
        warnings=[
            *prepared.notes.warnings,
            *findings.warnings,
            *checks.run(checked),
            *([along.describe()] if along else []),
        ],
        serial=along.column if along else None,
        notes=[*prepared.notes.notes, *findings.notes, *filter(None, [far_tail])],
        floor=choice.floor(fitted.recipe, source.sample),
        shares=variance_shares(fitted, rows, sum(found.values(), torch.zeros(()))),
        training=TrainingRows.of(fitted, prepared, (predictive, rows)),
        constant=constant,
        population=Population.of(fitted, prepared.frame, prepared.weight),
        headline=headline.measure(fitted, source, (predictive, rows), constant),
    )


def variance_shares(fitted: Fitted, rows: Batch, z: torch.Tensor) -> list[float]:
    """Each factor's share of the variance that the columns leave in the first parameter's predictor.

    The rest is a row's own noise. Where that is not a variance of y, the inverse of the mean information stands for it.
    """
    problem, share = fitted.problem, rows.weight / rows.weight.sum()
    if not problem.groups:
        return []
    moves = problem.jacobian(rows)[:, 0].expand(len(rows), -1)
    between = fitted.posterior.references().spread.square() @ (share @ moves.square())
    family, eta = problem.family.latent.given(rows.trials), problem.eta(z, rows)
    noise = share @ family.variance(eta) if family.located else torch.inf
    if not math.isfinite(noise):
        noise = 1 / (share @ family.information(eta)[..., 0, 0])
    return (between / (between.sum() + noise)).tolist()


def _censoring_counts(batch: Batch) -> list[torch.Tensor]:
    assert batch.censored is not None
    return [torch.bincount(batch.censored.long() + 1, minlength=4)]


def component_norms(fitted: Fitted, report: Report) -> pd.DataFrame:
    """For each parameter that varies and each component: its rms on the link scale, and whether it is dormant."""
    norms, rows = report.norms, []
    for at, parameter in enumerate(tables.link_names(fitted)):
        for name in COMPONENTS if fitted.problem.varies[at] else ():
            if name in fitted.problem.components:
                dormant = norms[name][at] <= DORMANT * norms["whole"][at] + 1e-9
                rows.append((parameter, name, norms[name][at] * float(fitted.scaling[1, at]), dormant))
    return pd.DataFrame(rows, columns=["parameter", "component", "rms", "dormant"])
