"""`fit`, `load` and `conformalize`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from anchornet import families
from anchornet.data.readings import Reading
from anchornet.errors import InputError, warn, warned_once
from anchornet.families import Family
from anchornet.features.encoder import numbered_in
from anchornet.features.sources import Source
from anchornet.inspection.fit import Fit, finish
from anchornet.inspection.joint import JointFit
from anchornet.runtime import Runtime, check_device
from anchornet.spec import by_parameter, responses
from anchornet.spec.formula import column
from anchornet.spec.spec import Spec
from anchornet.storage import contents
from anchornet.storage.soundness import Contents
from anchornet.theory.networks import Network
from anchornet.threads import own_settings, takes_threads
from anchornet.training import copula, fitting, methods
from anchornet.training.guarantees import reserve as reserving
from anchornet.training.guarantees.coverage import conformalized
from anchornet.training.guarantees.losses import Choice
from anchornet.training.guarantees.record import Guarantees
from anchornet.training.guarantees.risk import Risk, unseen_losses
from anchornet.training.guarantees.unseen import Unseen
from anchornet.training.methods import Method
from anchornet.training.preparation import several
from anchornet.training.preparation.dependence import Search
from anchornet.training.preparation.prepared import Prepared, encoded, settled
from anchornet.training.preparation.table import TrainingTable
from anchornet.training.report.report import rescored
from anchornet.training.stages.training import Training

DELTA = 0.05

Role = str | Mapping[str, str] | None


@takes_threads
def fit(
    formula: str | Mapping[str, str],
    data: Any,
    *,
    family: str | Family | Mapping[str, str | Family] = "auto",
    method: str | Method = "erm",
    effort: str = "normal",
    network: Network | None = None,
    group: str | Sequence[str] | Literal[False] | None = None,
    time: str | Literal[False] | None = None,
    validation: Any = None,
    reserve: float | None = None,
    weights: str | None = None,
    weight_type: str = "auto",
    offset: Role = None,
    trials: Role = None,
    varying: Sequence[str] | Mapping[str, Sequence[str]] = (),
    event: Role = None,
    censored: Role = None,
    upper: Role = None,
    entry: Role = None,
    monotone: Mapping[str, int] | None = None,
    constant: Sequence[str] | Mapping[str, Sequence[str]] = (),
    components: str | Sequence[str] = "auto",
    classes: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Fit | Any:
    """Fit a distribution of the response for every row of a table.

    A role, such as `offset`, is a column's name or one term of a formula, such as "log(exposure)".

    With several responses, as in "claims + cost ~ .", `family`, `classes`, `constant`, `varying` and each role but the
    weights may be a dict by response.

    Args:
        formula: such as "y ~ a + b", or "y ~ ." for every other column. Or one for each parameter, such as
            {"mean": "y ~ s(a) + b", "scale": "~ a"}; a parameter without one is then constant.
        data: a table or the path of one.
        family: a name such as "poisson", or a `Family`. "auto" tries those that the response's values allow, and
            keeps the simplest that predicts held-out rows about as well as any.
        method: "erm", "linear", "spline", "nngp", "ntk", "svi" or "hmc"; or its options, such as `ERM(members=24)`.
        effort: "quick", "normal" or "best": how much time the default method spends. "best" may keep the training rows.
        network: a `Network` to use exactly as given. None suits the table.
        group: a column whose groups each get a reference; a list of them; or "district/school" where ids repeat across
            parents. With None the fit looks for rows that belong together, and with False it does not.
        time: a column of dates or numbers. Later rows are then what will be predicted, and the references drift. With
            None the fit looks for errors that run on along a date, and with False it does not.
        validation: a table of your own rows for the summary's scores, and for any stopping and calibration.
        reserve: the share of the rows to set aside, to prove this fit's coverage and a bound on its error.
        weights: the role of the rows' weights.
        weight_type: "frequency" where a weight of 2 counts a row twice, or "sampling" for survey weights. "auto"
            tells them apart where it can, and otherwise asks.
        offset: the role that is added to the first parameter, on its link scale.
        trials: the role of a binomial response's number of trials.
        varying: columns, such as a treatment, whose slope is estimated for each row.
        event: the role that is true where the response was observed, and false where it was right-censored. Or it is
            0 for those, and names each other row's cause.
        censored: the role whose values are "none", "left" or "right".
        upper: the role of an interval's upper end, where the event lies between the response and that.
        entry: the role of the time at which a row came under observation, having lasted until then.
        monotone: for each column, 1 if the predicted mean must never fall as it rises, or -1 if it must never rise.
        constant: the parameters that have one value for all rows, such as ["scale"].
        components: "auto", or some of "additive", "multiplicative" and "modulated".
        classes: a label's classes, from low to high.
        seed: the same seed gives the same fit on one machine. None is 0, or with `reserve` a fresh one.
        threads: the most cores to use. None is all that the process may. Results do not depend on it.
        device: "cpu" or "cuda".
        client: a Dask client, to work on a cluster.
        checkpoint: a folder from which the same call resumes after a kill.
        progress: whether to show a bar, on a terminal.

    Returns:
        A `Fit`; or for several responses, a `JointFit`.

    Example:
        >>> fit = an.fit("y ~ x + z", data, group="kind", method="linear")
        >>> lower, upper = fit.predict(new).interval(0.9)
    """
    folder = None if checkpoint is None else os.path.abspath(os.path.expanduser(checkpoint))
    drawn = seed is None and reserve is not None
    if seed is None:
        seed = reserving.fresh_seed(folder) if drawn else 0
    own: dict[str, Any] = {"family": family, "classes": classes, "constant": constant, "varying": varying}
    own |= {"offset": offset, "trials": trials, "event": event, "censored": censored, "upper": upper, "entry": entry}
    shared = partial(
        _spec,
        method=methods.resolve(method, effort),
        network=network,
        group=None if group is False else group,
        time=None if time is False else time,
        weights=weights,
        weight_type=weight_type,
        monotone=monotone,
        components=None if isinstance(components, str) and components == "auto" else components,
        seed=seed,
    )
    specs = [shared(text, **options) for text, options in responses.each(formula, own)]
    if client is not None and not hasattr(client, "submit"):
        raise InputError(f"client= takes a Dask client, such as distributed.Client(address), not {client!r:.60}.")
    runtime = Runtime(check_device(device), client, progress, folder)
    call = _Call(validation, reserve, drawn, finds_units=group is None, finds_dates=time is None)
    if len(specs) == 1:
        return call.one(specs[0], data, runtime)[0]
    with warned_once():
        return call.several(specs, data, runtime, one_offset=isinstance(offset, str))


def _spec(formula: Any, *, family: Any, **options: Any) -> Spec:
    joint, each = by_parameter.separated(formula)
    return Spec(joint, None if family == "auto" else families.resolve(family), formulas=each, **options)


class _Call(NamedTuple):
    """What `fit` was asked beside its specs, which no refit repeats."""

    validation: Any
    reserve: float | None
    drawn: bool  # whether the seed was
    finds_units: bool
    finds_dates: bool

    def one(self, spec: Spec, data: Any, runtime: Runtime) -> tuple[Fit, Training, np.ndarray | None]:
        """With the positions of the rows that it was trained on, where some were reserved."""
        if self.reserve is None:
            return *_trained(self._prepared(spec, runtime, data), runtime), None
        reserving.check(spec, self.reserve)
        table = TrainingTable.open(spec, data, runtime, whole=True)
        reserved = reserving.chosen(spec, table, self.reserve)
        without = partial(self._prepared, spec, runtime, reserved=table.frame[reserved & table.keep])
        prepared = numbered_in(table.frame, without, table.frame[~reserved])
        (found, training), note = _trained(prepared, runtime), reserving.describe(reserved, spec.seed, drawn=self.drawn)
        return _with_reserved(found, prepared.source, table.frame, reserved, note), training, np.flatnonzero(~reserved)

    def several(self, specs: list[Spec], data: Any, runtime: Runtime, *, one_offset: bool) -> JointFit:
        frame, fits, margins = TrainingTable.open(specs[0], data, runtime, whole=True).frame, [], []
        answered = several.answered(specs, frame, runtime, one_offset=one_offset)
        for at, (spec, given) in enumerate(zip(specs, answered, strict=True)):
            own = replace(runtime, checkpoint=runtime.checkpoint and os.path.join(runtime.checkpoint, f"response-{at}"))
            found, training, used = numbered_in(frame, partial(self.one, spec, runtime=own), frame.iloc[given])
            fits.append(found)
            margins.append(copula.Margin.of(found._model, training, given if used is None else given[used]))
        with own_settings():
            return JointFit(fits, *copula.learn(margins, frame, specs[0].seed))

    @own_settings()
    def _prepared(self, spec: Spec, runtime: Runtime, rows: Any, reserved: pd.DataFrame | None = None) -> Prepared:
        under = partial(encoded, runtime=runtime, validating=self.validation, reserved=reserved)
        first = under(spec, rows)
        search = Search(
            spec, partial(under, data=rows if first.table.pieces else first.table.frame), self.reserve is None
        )
        return settled(search.run(first, units=self.finds_units, dates=self.finds_dates))


def _trained(prepared: Prepared, runtime: Runtime) -> tuple[Fit, Training]:
    if runtime.checkpoint is not None and not prepared.method.resumes:
        prepared.notes.note(
            f"The method {prepared.method.name!r} keeps no checkpoints, so after a kill it starts again."
        )
    # What is known before training is said before it, so that a long fit can be stopped.
    early = prepared.notes.warnings
    for message in early:
        warn(message)
    result = finish(learnt := fitting.train(prepared, runtime))
    for message in result._report.warnings[len(early) :]:
        warn(message)
    return result, learnt.training


@own_settings()
def load(path: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Fit | Any:
    """Open a model file, of this release or any earlier one. No file runs code.

    Args:
        path: of a file that `Fit.save` wrote.
        custom: by name, what is not built in: a family, an activation, or the class of a method, a stage or a block.

    Returns:
        A `Fit` or a `JointFit`.

    Example:
        >>> fit.save("model.anchornet")
        >>> an.load("model.anchornet").formula
        'y ~ x + z + kind'
    """
    return contents.load(path, custom or {}, _opened)


def _opened(found: Contents | contents.Joint) -> Fit | JointFit:
    result: Fit | JointFit
    result = Fit(*found) if isinstance(found, Contents) else JointFit([Fit(*own) for own in found.margins], *found[1:])
    result.summary(details=True)  # which reads every part of the report
    return result


@own_settings()
def conformalize(fit: Fit, rows: Any, *, by: str | None = None) -> Fit:
    """Prove the coverage of a fit's intervals and label sets, from rows that it never saw.

    Args:
        fit: a `Fit`.
        rows: a table or a path, with the response. They must be drawn as the new rows will be.
        by: a column within each of whose levels the coverage is to hold.

    Returns:
        A new `Fit`, whose `guarantees` say what is proved. Its means and quantiles are unchanged.

    Example:
        >>> an.conformalize(fit, new).guarantees["coverage"]["status"]
        'proved'
    """
    if not isinstance(fit, Fit):
        raise InputError(f"conformalize takes the result of an.fit for one response, not a {type(fit).__name__}.")
    if not isinstance(by, str | None):
        raise InputError(f"by= takes the name of a column, not a {type(by).__name__}.")
    encoder = fit._model.encoder
    if by in encoder.outcome.terms[0].columns:
        raise InputError(f"by={by!r} is the response, which a new row does not have.")
    if by is not None:  # so that every later table spells its levels as this one does
        encoder = replace(encoder, readings={by: Reading("label")} | encoder.readings)
        fit = replace(fit, _model=replace(fit._model, encoder=encoder))
    frame = encoder.read(rows)
    if by is not None:
        column(by).evaluate(frame)
    risk = fit._guarantees.risk if fit._guarantees else None
    return _guaranteed(fit, Unseen.of(fit._model, fit._report, frame), frame, by, risk, [], None)


@own_settings()
def _with_reserved(fit: Fit, source: Source, table: pd.DataFrame, reserved: np.ndarray, note: str) -> Fit:
    """`fit` was trained on the other rows of the table."""
    model, constant = fit._model, fit._report.constant
    assert constant is not None
    frame = model.encoder.read(table)
    unseen = Unseen.of(model, fit._report, frame, reserved=reserved)
    loss = Choice().learn(model.encoder.outcome, model.problem, constant)
    risk = Risk.of(loss, unseen_losses(model, [loss], unseen)[0], unseen.units, DELTA, unseen)
    return _guaranteed(fit, unseen, frame, None, risk, [note], source)


def _guaranteed(
    fit: Fit,
    unseen: Unseen,
    frame: pd.DataFrame,
    by: str | None,
    risk: Risk | None,
    notes: list[str],
    source: Source | None,
) -> Fit:
    model, warnings = conformalized(fit._model, unseen, frame, by)
    found = Guarantees(risk, [*notes, *unseen.notes], [*unseen.warnings, *warnings])
    for message in found.warnings:
        warn(message)
    if unseen.scope.caveats:
        warn(f"Coverage is estimated and not proved, since {' and '.join(unseen.scope.caveats)}.")
    known = model.observed(frame.iloc[unseen.rows.row.numpy()[~unseen.strange]])
    known = replace(known, row=-1 - known.row)  # so that none is taken for the training row with its number
    return Fit(model, rescored(fit._report, model, known, source), found)
