"""`certify_risk`: which rows each step may see."""

import math
import secrets
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.errors import InputError, check_number, check_whole, unknown, warn
from anchornet.features.rows import Rows
from anchornet.inspection.fit import Fit, finish, model_of, report_of
from anchornet.inspection.risk import randomised
from anchornet.inspection.risk.certificate import Rate, RiskCertificate
from anchornet.inspection.risk.deployed import certify_unseen
from anchornet.inspection.risk.randomised import Randomised
from anchornet.model.model import Model
from anchornet.runtime import Runtime, Stream, check_device, derive_seed, generator
from anchornet.spec.spec import Spec
from anchornet.theory import risk as bounds
from anchornet.threads import own_settings, single_thread, takes_threads
from anchornet.training import fitting
from anchornet.training.fitting import Learnt
from anchornet.training.guarantees.losses import Choice, Loss
from anchornet.training.guarantees.risk import row_losses
from anchornet.training.methods import SVI
from anchornet.training.methods.bayes.prior import Prior, linear_prior
from anchornet.training.methods.bayes.svi import MeanField
from anchornet.training.preparation.prepared import Prepared, prepare, records_of
from anchornet.training.preparation.validation import Validation
from anchornet.training.report.constant import Constant

PRIORS = ("learnt", "network")
FEWEST_ROWS = 30
PASSES, EVALUATIONS = 200, 400_000  # the most passes over the bound rows, and about the most draws in all


@takes_threads
def certify_risk(
    fit: Fit,
    data: Any,
    *,
    unseen: bool = False,
    loss: str = "auto",
    delta: float = 0.05,
    prior: str = "learnt",
    clip: float | None = None,
    tolerance: float | None = None,
    threshold: float | None = None,
    positive: Any = None,
    target: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> RiskCertificate:
    """Prove a bound on a predictor's mean loss over new rows, if the rows are independent draws.

    Args:
        fit: a `Fit`.
        data: a table or a path.
        unseen: whether `fit` never saw these rows. The bound is then about `fit` itself. Otherwise it is about two
            predictors from a refit to a random part of them.
        loss: "zero_one", "brier", "absolute", "nll" or "tolerance". "auto" suits the response.
        delta: the chance that a bound may be false.
        prior: of the randomised predictor: "learnt" or "network".
        clip: the most that "absolute" counts, in the response's units; or that "nll" does, in nats.
        tolerance: the loss is 1 for a miss by more than this, in the response's units.
        threshold: the probability above which a classifier says `positive`.
        positive: that class.
        target: it warns if the bound, on its scale of 0 to 1, exceeds this.
        seed: of the split. None draws a fresh one, as the proof needs for a sorted table.
        threads, device, progress: as in `fit`.

    Returns:
        A `RiskCertificate`.

    Example:
        >>> share_missed = an.certify_risk(fit, new, unseen=True, tolerance=2).bound
    """
    if not isinstance(fit, Fit):
        raise InputError(f"certify_risk takes the result of an.fit for one response, not a {type(fit).__name__}.")
    if not isinstance(unseen, bool | np.bool_):
        raise InputError(f"unseen must be True or False, and the rows go in data, not {unseen!r:.60}.")
    check_number("delta", delta, 0, 1)
    drawn = seed is None
    seed = secrets.randbits(32) if seed is None else seed
    check_whole("seed", seed, 0, 2**62)
    if target is not None:
        check_number("target, on the bound's scale,", target, 0, 1)
    if prior not in PRIORS:
        raise unknown("prior", prior, PRIORS)
    spec, choice = model_of(fit).spec, Choice(loss, clip, tolerance, threshold, positive)
    if spec.picked:  # by all the rows, so the prior rows must pick again
        spec = replace(spec, family=None)
    if spec.time:
        raise InputError(
            "A risk bound needs rows that are independent draws, so none is proved for a fit with time=. "
            "an.backtest estimates its errors on later rows."
        )
    if spec.weights:
        raise InputError(
            "A risk bound needs rows that are independent draws, so it takes no fit with weights=. "
            "fit.evaluate estimates its errors."
        )
    if spec.censors:
        raise InputError(
            "The loss of a censored row is unknown, so a risk bound takes no fit with censoring. "
            "fit.evaluate estimates its scores."
        )
    runtime, frame = Runtime(check_device(device), progress=progress), model_of(fit).encoder.read(data)
    if unseen:
        with own_settings():
            return _judged(certify_unseen(fit, frame, choice, float(delta)), target)
    # Reading the whole table first gives an error its true row number. Nothing is learnt from it.
    frame, notes = _without_copies(model_of(fit), frame)
    if along := report_of(fit).serial:
        notes.append(
            f"The fit's errors run on along {along!r}. The bounds are about rows from the same dates, not later ones."
        )
    elif spec.units:
        notes.append(f"The bounds are about the table's own units, which are {spec.units.describe()}, not new ones.")
    first, rest = split(len(frame), seed)
    result = certify(spec, frame.iloc[first], frame.iloc[rest], choice, float(delta), prior, int(seed), runtime)
    if drawn:
        notes.append(f"The split was drawn with the fresh seed {seed}. Pass it as seed= to repeat this certificate.")
    else:
        notes.append(
            f"The split has the given seed {seed}. The bounds hold if that seed was drawn at random, or if the table's "
            "rows are in random order. For a sorted table, leave seed= out."
        )
    return _judged(replace(result, notes=[*notes, *result.notes]), target)


def _judged(result: RiskCertificate, target: float | None) -> RiskCertificate:
    result = replace(result, target=target and float(target))
    for message in result.warnings:
        warn(message)
    return result


def _without_copies(model: Model, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """A copy is no fresh draw: it would neither test a fit of its twin, nor count as one more bound row."""
    usable = model.observed(frame).row.numpy()
    records = records_of(model.encoder.terms, frame.iloc[usable])
    if len(records) < FEWEST_ROWS:
        raise InputError(
            f"A risk bound needs at least {FEWEST_ROWS} rows with a response, and there are {len(records)}."
        )
    copies = np.setdiff1d(usable, usable[records.first])
    note = (
        f"{records.describe_copies()}, and were left out. The bounds take the other rows as the independent draws, so "
        "they do not cover a source that gives the same row again and again."
    )
    return frame[~np.isin(np.arange(len(frame)), copies)], [note] if records.copies else []


def split(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the prior rows and of the bound rows."""
    order = np.random.default_rng(derive_seed(seed, Stream.CERTIFICATE_SPLIT)).permutation(rows)
    return np.sort(order[: rows // 3]), np.sort(order[rows // 3 :])


@torch.inference_mode(False)
@torch.no_grad()
def certify(
    spec: Spec,
    prior_rows: pd.DataFrame,
    bound_rows: pd.DataFrame,
    choice: Choice,
    delta: float,
    prior: str,
    seed: int,
    runtime: Runtime,
) -> RiskCertificate:
    with single_thread():
        try:
            prepared = prepare(spec, prior_rows, runtime)
        except InputError as error:
            raise InputError(
                f"The prior is set by a random third of the rows, which is too few here: {error}"
            ) from error
        baseline = Constant.learn(prepared.problem, prepared.source.sample, prepared.encoder.outcome.classes)
        loss = choice.learn(prepared.encoder.outcome, prepared.problem, baseline)
        rule = choice.rule(prepared.encoder.outcome.classes)
        method, model = _method(prepared)
        fixed = MeanField.standard(model.size)
        if prior == "learnt":
            fixed = method.approximate(model, prepared.source, seed, runtime)
    holdout_fit = finish(fitting.train(prepared, runtime))

    # The preprocessing, the loss, the prior and the hold-out fit are now fixed, so the bound rows may be read.
    with single_thread():
        rows = model_of(holdout_fit).observed(bound_rows)
        if len(rows) < bounds.FEWEST_ROWS:
            raise InputError(f"Only {len(rows)} of the rows that set the bound have a response. Give more rows.")
        assert rows.y is not None
        predictor, kl = _posterior(method, model, fixed, prior, loss, rows, delta, seed, runtime)
        losses, passes = [loss] if rule is None else [loss, rule], min(PASSES, math.ceil(EVALUATIONS / len(rows)))
        # A stream that training never used: these draws must be independent of the posterior.
        drawn = predictor.losses(losses, rows, passes, generator(seed, Stream.CERTIFICATE_DRAWS))
        held = row_losses(model_of(holdout_fit), losses, rows)
        empirical, holdout_risk = float(drawn[0].mean()), float(held[0].mean())
        proved = bounds.pac_bayes(empirical, len(rows), passes, kl, delta)
        sides = [] if rule is None else [rows.y != rule.code, rows.y == rule.code]
        rates: list[Rate | None] = [_rate(drawn[1, side], held[1, side], passes, kl, delta) for side in sides]
        rates = rates or [None, None]
        constant = loss.constant(prepared.problem, baseline, rows)
        with_bound_rows = replace(
            prepared, validation=Validation(prepared.encoder.read(bound_rows).iloc[rows.row.numpy()], rows)
        )
        return RiskCertificate(
            bound=proved.maurer,
            mcallester=proved.mcallester,
            empirical_risk=empirical,
            kl=kl,
            holdout_bound=bounds.holdout(holdout_risk, len(rows), delta, binary=loss.binary),
            holdout_risk=holdout_risk,
            constant_risk=float(loss(constant, rows.y).mean()),
            false_positive=rates[0],
            false_negative=rates[1],
            delta=delta,
            target=None,
            prior=prior,
            seed=seed,
            prior_rows=prepared.rows,
            bound_rows=len(rows),
            passes=passes,
            fit=_averaged(method, predictor, with_bound_rows, len(rows), seed, runtime),
            holdout_fit=holdout_fit,
            notes=_notes(prepared, rows, prior, rule),
            _loss=loss,
            _rule=rule,
            _randomised=predictor,
        )


def _method(prepared: Prepared) -> tuple[SVI, Prior]:
    """The user's own options if they are for svi, and the network that the randomised predictor uses."""
    own = prepared.spec.method
    method = own if isinstance(own, SVI) else SVI()
    method = replace(method, steps=method.steps or int(min(max(500, 40 * prepared.source.rows**0.45), 10_000)))
    return method, linear_prior(prepared.problem) if own.linear else method.prior(prepared.problem)


def _posterior(
    method: SVI,
    model: Prior,
    fixed: MeanField,
    prior: str,
    loss: Loss,
    rows: Rows,
    delta: float,
    seed: int,
    runtime: Runtime,
) -> tuple[Randomised, float]:
    """The trained posterior and its KL divergence; or the prior itself, where a trial finds that no worse."""
    assert method.steps is not None
    start = fixed if prior == "learnt" else method.start(model, seed)
    if prior == "learnt":
        method = replace(method, steps=max(1, method.steps // 2), learning_rate=method.learning_rate / 2)
    trained = randomised.train(
        method, model, fixed, start, loss, rows, delta, derive_seed(seed, Stream.CERTIFICATE_TRAINING), runtime
    )
    trial, passes = rows[:: math.ceil(len(rows) / 20_000)], min(30, math.ceil(20_000 / len(rows)))

    def promise(candidate: tuple[Randomised, float]) -> float:
        risk = float(candidate[0].losses([loss], trial, passes, generator(seed, Stream.CERTIFICATE_TRAINING)).mean())
        return bounds.pac_bayes(risk, len(rows), PASSES, candidate[1], delta).maurer

    kl = float(trained.to(torch.float64).divergence(fixed.to(torch.float64)))
    return min([(Randomised(model, fixed), 0.0), (Randomised(model, trained), kl)], key=promise)


def _rate(drawn: Tensor, held: Tensor, passes: int, kl: float, delta: float) -> Rate:
    """Given the labels, one side's rows are independent draws from that side, so the same inequalities apply."""
    if not (rows := len(drawn)):
        return Rate(0, None, 1.0, None, 1.0)
    mean, held_mean = float(drawn.mean()), float(held.mean())
    bound = bounds.pac_bayes(mean, rows, passes, kl, delta).maurer
    return Rate(rows, mean, bound, held_mean, bounds.holdout(held_mean, rows, delta, binary=True))


def _averaged(method: SVI, predictor: Randomised, prepared: Prepared, rows: int, seed: int, runtime: Runtime) -> Fit:
    note = (
        f"This fit averages {method.draws} draws of a risk certificate's posterior, which was trained on {rows:,} more "
        "rows to lower a bound. The bound does not cover the average, and its intervals are not calibrated."
    )
    posterior = method.drawn(predictor.model, predictor.weights, prepared.source, seed, runtime, note=note)
    by_svi = replace(prepared, spec=replace(prepared.spec, method=method), validation=None)
    with own_settings():
        model, training = fitting.with_stages(by_svi, posterior, prepared.source, runtime)
    return finish(Learnt(model, replace(training, prepared=replace(by_svi, validation=prepared.validation))))


def _notes(prepared: Prepared, rows: Rows, prior: str, rule: Loss | None) -> list[str]:
    learnt, own = ("the prior, ", "") if prior == "learnt" else ("", " The prior is the network's own.")
    notes = [
        f"{prepared.rows:,} random rows set {learnt}the preprocessing, the loss and the hold-out fit. The other "
        f"{len(rows):,} trained the posterior and gave the figures.{own}",
        "No bound covers the fit that was passed in, nor .fit, which averages some draws of the randomised predictor. "
        "For a bound on your own fit, give rows that it never saw with unseen=True, or fit with reserve=.",
        "The formula, family, classes, options and the fit's seed count as chosen before seeing the rows. Choices made "
        "by looking at them, such as the best of several certificates, are not covered.",
    ]
    if prepared.spec.monotone:
        notes.append("The hold-out fit keeps monotone=. The randomised predictor does not.")
    if rule is not None:
        notes.append(f"The two rates split {rule.describe()}.")
    if rows.group is not None:
        names, counts = [own.name for own in prepared.encoder.factors], (rows.group >= prepared.problem.groups).sum(0)
        note = (
            "The bounds cover new rows of the same groups in the same proportions, not new groups "
            f"of {' or '.join(map(repr, names))}."
        )
        for name, unseen in zip(names, counts.tolist(), strict=True):
            if unseen:
                note += f" {unseen:,} row(s) are in groups that the hold-out fit never saw, of {name!r},"
                note += " and draw from its population."
        notes.append(note)
    return notes
