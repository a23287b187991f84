"""`fit` and `load`."""

import os
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from anchornet import families, methods, storage
from anchornet.data.encoding.design import numbered_in
from anchornet.errors import InputError, warn
from anchornet.families import Family
from anchornet.fitting import earlier, soundness
from anchornet.fitting.fitted import Fitted, own_settings
from anchornet.fitting.guarantees import reserve as reserving
from anchornet.fitting.guarantees.api import with_reserved
from anchornet.fitting.guarantees.record import Guarantees
from anchornet.fitting.preparation import Prepared, prepare
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.reports import summary
from anchornet.fitting.result import Fit
from anchornet.fitting.training_table import TrainingTable
from anchornet.methods import Method
from anchornet.networks import Network
from anchornet.runtime import Runtime, check_device
from anchornet.threads import takes_threads


@takes_threads
def fit(
    formula: str,
    data: Any,
    *,
    family: str | Family = "auto",
    method: str | Method = "erm",
    network: Network | None = None,
    group: str | Sequence[str] | None = None,
    time: str | None = None,
    validation: Any = None,
    reserve: float | None = None,
    weights: str | None = None,
    weight_type: str = "frequency",
    offset: str | None = None,
    trials: str | None = None,
    varying: Sequence[str] = (),
    event: str | None = None,
    censored: str | None = None,
    upper: str | None = None,
    entry: str | None = None,
    monotone: Mapping[str, int] | None = None,
    constant: Sequence[str] = (),
    components: str | Sequence[str] = "auto",
    classes: Sequence[Any] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a distribution of the response for every row of a table.

    A role, such as `offset`, is a column's name or one term of a formula, such as "log(exposure)".

    Args:
        formula: such as "y ~ a + b", or "y ~ ." for every other column.
        data: a table or the path of one.
        family: a name such as "poisson", or a `Family`. "auto" is "bernoulli" for two labels, "categorical" for more,
            and "normal" or "flexible" for numbers.
        method: "erm", "linear", "spline", "nngp", "ntk", "svi" or "hmc"; or its options, such as `ERM(members=24)`.
        network: a `Network` to use exactly as given. None suits the table.
        group: a column whose groups each get a reference; a list of them; or "district/school" where ids repeat across
            parents.
        time: a column of dates or numbers. Later rows are then what will be predicted, and the references drift.
        validation: a table of your own rows for stopping and calibration.
        reserve: the share of the rows to set aside, to prove this fit's coverage and a bound on its error.
        weights: the role of the rows' weights.
        weight_type: "frequency" where a weight of 2 counts a row twice, or "sampling" for survey weights.
        offset: the role that is added to the first parameter, on its link scale.
        trials: the role of a binomial response's number of trials.
        varying: columns, such as a treatment, whose slope is estimated for each row.
        event: the role that is true where the response was observed, and false where it was right-censored.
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
        A `Fit`.

    Example:
        >>> fit = an.fit("y ~ x + z", data, group="kind", method="linear")
        >>> lower, upper = fit.predict(new).interval(0.9)
    """
    drawn = seed is None and reserve is not None
    if seed is None:
        seed = secrets.randbits(32) if drawn else 0
    recipe = Recipe(
        formula=formula,
        family=None if family == "auto" else families.resolve(family),
        method=methods.resolve(method),
        network=network,
        group=group,
        time=time,
        weights=weights,
        weight_type=weight_type,
        offset=offset,
        trials=trials,
        event=event,
        censored=censored,
        upper=upper,
        entry=entry,
        monotone=monotone,
        varying=varying,
        constant=constant,
        components=None if isinstance(components, str) and components == "auto" else components,
        classes=classes,
        seed=seed,
    )
    if checkpoint is not None and not recipe.method.resumes:
        raise InputError(f"checkpoint= is for 'erm' and 'svi', not {recipe.method.name!r}.")
    if checkpoint is not None and drawn:
        raise InputError("With reserve=, checkpoint= needs a seed=, so that the same call reserves the same rows.")
    if validation is not None and not recipe.method.stops_early and time is None:
        raise InputError(f"validation= is for 'erm', or for time=. Here {recipe.method.name!r} has nothing to tune.")
    if client is not None and not hasattr(client, "submit"):
        raise InputError(f"client= takes a Dask client, such as distributed.Client(address), not {client!r:.60}.")
    folder = None if checkpoint is None else os.path.abspath(os.path.expanduser(checkpoint))
    runtime = Runtime(check_device(device), client, progress, folder)
    prepared_from = own_settings()(partial(prepare, recipe, runtime=runtime, validating=validation))
    if reserve is None:
        return _trained(prepared_from(data), runtime)
    reserving.check(recipe, reserve)
    table = TrainingTable.open(recipe, data, runtime, whole=True)
    reserved = reserving.chosen(recipe, table, reserve)
    result = _trained(
        numbered_in(
            table.frame, partial(prepared_from, reserved=table.frame[reserved & table.keep]), table.frame[~reserved]
        ),
        runtime,
    )
    return with_reserved(result, table.frame, reserved, reserving.describe(reserved, recipe.seed, drawn=drawn))


def _trained(prepared: Prepared, runtime: Runtime) -> Fit:
    # What is known before training is said before it, so that a long fit can be stopped.
    early = prepared.notes.warnings
    for message in early:
        warn(message)
    result = finish(Fitted.train(prepared, runtime), prepared)
    for message in result._report.warnings[len(early) :]:
        warn(message)
    return result


@own_settings()
def finish(fitted: Fitted, prepared: Prepared) -> Fit:
    return Fit(fitted.without_held_out_rows(), summary.describe(fitted, prepared))


@own_settings()
def load(path: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Fit:
    """Open a model file, of this release or any earlier one. No file runs code.

    Args:
        path: of a file that `Fit.save` wrote.
        custom: by name, a family, an activation or a method's class that is not built in.

    Returns:
        A `Fit`.

    Example:
        >>> fit.save("model.anchornet")
        >>> an.load("model.anchornet").formula
        'y ~ x + z + kind'
    """
    record, tensors = storage.read(path)
    try:
        record, tensors = storage.upgrade(record, tensors)
        fitted = Fitted.from_record(record, tensors, custom or {})
        unpack = storage.Unpacker(tensors, fitted.problem, {})
        report, guarantees = (
            unpack(record["report"], summary.Report),
            unpack(record.get("guarantees"), Guarantees | None),
        )
        if record["version"] < storage.VERSION:
            fitted, report, guarantees = earlier.completed(fitted, report, guarantees, record, unpack)
        result = Fit(fitted, report, guarantees)
        soundness.check(result)
    except InputError:
        raise
    except Exception as error:  # whatever a record that was put together by other means can cause
        raise InputError(f"{path} is not a valid model file: {error!r:.200}.") from error
    return result
