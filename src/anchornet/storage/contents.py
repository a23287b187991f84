"""What a model file holds: the model, the report on its fit, and any guarantees."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.encoder import Encoder
from anchornet.model.joint.copula import Copula
from anchornet.model.model import Model
from anchornet.model.problem import Problem
from anchornet.spec.spec import Spec
from anchornet.storage import earlier, file, migrations, soundness
from anchornet.storage.serialiser import Unpacker, pack
from anchornet.storage.soundness import Contents
from anchornet.training.copula import Dependence
from anchornet.training.guarantees.record import Guarantees
from anchornet.training.methods import method_of
from anchornet.training.report.report import Report

T = TypeVar("T")


class Joint(NamedTuple):
    """Of the file of several responses."""

    margins: list[Contents]
    copula: Copula
    dependence: Dependence


def save(path: str | os.PathLike[str], contents: Contents | Joint) -> None:
    tensors: dict[str, Tensor] = {}

    def packed(own: Contents, prefix: str) -> dict[str, Any]:
        parts = {"problem": own.model.problem, **own._asdict()}
        return {name: pack(part, prefix + name, tensors) for name, part in parts.items()}

    if isinstance(contents, Contents):
        return file.write(path, packed(contents, ""), tensors)
    record = {name: pack(getattr(contents, name), name, tensors) for name in ("copula", "dependence")}
    margins = [packed(own, f"margins.{at}.") for at, own in enumerate(contents.margins)]
    return file.write(path, record | {"margins": margins}, tensors)


def load(path: str | os.PathLike[str], custom: Mapping[str, Any], use: Callable[[Contents | Joint], T]) -> T:
    """A failure to `use` the contents is the file's fault too."""
    record, tensors = file.read(path)
    try:
        record, tensors = migrations.upgrade(record, tensors)
        unpack = Unpacker(tensors, custom)
        if "margins" not in record:
            return use(_contents(record, unpack))
        margins = [_contents(own | {"version": record["version"]}, unpack) for own in record["margins"]]
        copula = unpack(record["copula"], Copula)
        soundness.check_copula([own.model for own in margins], copula)
        return use(Joint(margins, copula, unpack(record["dependence"], Dependence)))
    except InputError:
        raise
    except Exception as error:  # whatever a record that was put together by other means can cause
        raise InputError(f"{path} is not a valid model file: {error!r:.200}.") from error


def _contents(record: dict[str, Any], unpack: Unpacker) -> Contents:
    found = Contents(
        _model(record, unpack), unpack(record["report"], Report), unpack(record.get("guarantees"), Guarantees | None)
    )
    if record["version"] < file.VERSION:
        found = earlier.completed(found, record, unpack)
    soundness.check(found)
    return found


def _model(record: dict[str, Any], unpack: Unpacker) -> Model:
    """The spec comes first, since it says which family and which kind of predictor the rest are for."""
    packed, strict = record["model"], replace(unpack, finite=True)
    spec = unpack(packed["spec"], Spec)
    family = spec.family.configured(packed["settings"])
    problem = strict(record["problem"], Problem, family=family, network=spec.network)
    predictor = unpack(packed["predictor"], method_of(spec).predictor, problem=problem)
    return unpack(packed, Model, spec=spec, encoder=strict(packed["encoder"], Encoder), predictor=predictor)
