"""`fit` and `load`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from anchornet import families, methods, storage
from anchornet.errors import InputError, warn
from anchornet.families import Family
from anchornet.fitting import soundness
from anchornet.fitting.fitted import Fitted, own_settings
from anchornet.fitting.preparation import Prepared, prepare
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.reports import summary
from anchornet.fitting.result import Fit
from anchornet.methods import Method
from anchornet.networks import Network
from anchornet.runtime import Runtime, check_device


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
    weights: str | None = None,
    weight_type: str = "frequency",
    offset: str | None = None,
    trials: str | None = None,
    varying: Sequence[str] = (),
    event: str | None = None,
    censored: str | None = None,
    constant: Sequence[str] = (),
    components: str | Sequence[str] = "auto",
    classes: Sequence[Any] | None = None,
    seed: int = 0,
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
    """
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
        varying=varying,
        constant=constant,
        components=None if isinstance(components, str) and components == "auto" else components,
        classes=classes,
        seed=seed,
    )
    if checkpoint is not None and not recipe.method.resumes:
        raise InputError(f"checkpoint= is for 'erm' and 'svi', not {recipe.method.name!r}.")
    if validation is not None and not recipe.method.stops_early and time is None:
        raise InputError(f"validation= is for 'erm', or for time=. Here {recipe.method.name!r} has nothing to tune.")
    if client is not None and not hasattr(client, "submit"):
        raise InputError(f"client= takes a Dask client, such as distributed.Client(address), not {client!r:.60}.")
    folder = None if checkpoint is None else os.path.abspath(os.path.expanduser(checkpoint))
    runtime = Runtime(check_device(device), client, progress, folder)
    with own_settings():
        prepared = prepare(recipe, data, runtime, validating=validation)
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
        result = Fit(fitted, storage.Unpacker(tensors, fitted.problem, {})(record["report"], summary.Report))
        soundness.check(result)
    except InputError:
        raise
    except Exception as error:  # whatever a record that was put together by other means can cause
        raise InputError(f"{path} is not a valid model file: {error!r:.200}.") from error
    return result
