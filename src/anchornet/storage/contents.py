"""What a model file holds: the model, the report on its fit, and any guarantees."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.encoder import Encoder
from anchornet.model.model import Model
from anchornet.model.problem import Problem
from anchornet.spec.spec import Spec
from anchornet.storage import earlier, file, migrations, soundness
from anchornet.storage.serialiser import Unpacker, pack
from anchornet.storage.soundness import Contents
from anchornet.training.guarantees.record import Guarantees
from anchornet.training.methods import method_of
from anchornet.training.report.report import Report

T = TypeVar("T")


def save(path: str | os.PathLike[str], contents: Contents) -> None:
    tensors: dict[str, Tensor] = {}
    parts = {"problem": contents.model.problem, **contents._asdict()}
    file.write(path, {name: pack(part, name, tensors) for name, part in parts.items()}, tensors)


def load(path: str | os.PathLike[str], custom: Mapping[str, Any], use: Callable[[Contents], T]) -> T:
    """A failure to `use` the contents is the file's fault too."""
    record, tensors = file.read(path)
    try:
        record, tensors = migrations.upgrade(record, tensors)
        unpack = Unpacker(tensors, custom)
        found = Contents(
            _model(record, unpack),
            unpack(record["report"], Report),
            unpack(record.get("guarantees"), Guarantees | None),
        )
        if record["version"] < file.VERSION:
            found = earlier.completed(found, record, unpack)
        soundness.check(found)
        return use(found)
    except InputError:
        raise
    except Exception as error:  # whatever a record that was put together by other means can cause
        raise InputError(f"{path} is not a valid model file: {error!r:.200}.") from error


def _model(record: dict[str, Any], unpack: Unpacker) -> Model:
    """The spec comes first, since it says which family and which kind of predictor the rest are for."""
    packed, strict = record["model"], replace(unpack, finite=True)
    spec = unpack(packed["spec"], Spec)
    family = spec.family.configured(packed["settings"])
    problem = strict(record["problem"], Problem, family=family, network=spec.network)
    predictor = unpack(packed["predictor"], method_of(spec).predictor, problem=problem)
    return unpack(packed, Model, spec=spec, encoder=strict(packed["encoder"], Encoder), predictor=predictor)
