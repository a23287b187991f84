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
from anchornet.fitting import soundness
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
    """Fit a distribution of the response for every row of `data`, which is a table or the path of one.

    `group`, `weights`, `offset`, `trials`, `varying`, `event` and `censored` name columns. `group` may be a list
    of factors, crossed or nested, with "district/school" where ids repeat across parents. `constant` names the
    parameters that do not vary by row, and `classes` lists a label's classes in order. `client` is a Dask client, and
    `checkpoint` a folder from which the same call resumes after a kill. `weight_type` is "frequency" where a weight of
    2 counts a row twice, or "sampling" for survey weights, whose scale does not matter.

    `time` names a column of dates or numbers, and says that later rows are what will be predicted: the references then
    drift. `validation` is a table of the user's own rows for stopping and calibration.

    `reserve` sets that share of the rows aside, to prove the coverage of this fit's intervals and a bound on its error.
    Without a `seed` the fit uses 0, or with `reserve` a fresh one, as those proofs need, which its notes report.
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
    result = _trained(numbered_in(table.frame, prepared_from, table.frame[~reserved]), runtime)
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
    return Fit(fitted, summary.describe(fitted, prepared))


@own_settings()
def load(path: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Fit:
    """Open a model file. `custom` supplies, by name, a family, an activation or a method that is not built in."""
    record, tensors = storage.read(path)
    try:
        record, tensors = storage.upgrade(record, tensors)
        fitted = Fitted.from_record(record, tensors, custom or {})
        unpack = storage.Unpacker(tensors, fitted.problem, {})
        report, guarantees = (
            unpack(record["report"], summary.Report),
            unpack(record.get("guarantees"), Guarantees | None),
        )
        result = Fit(fitted, report, guarantees)
        soundness.check(result)
    except InputError:
        raise
    except Exception as error:  # whatever a record that was put together by other means can cause
        raise InputError(f"{path} is not a valid model file: {error!r:.200}.") from error
    return result
