"""Typed state as JSON and named tensors, and back. Only the types that the caller asks for are ever built."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from torch import Tensor

from anchornet.methods import Problem
from anchornet.networks import Network


def pack(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """JSON for the value. Its tensors go into `tensors`, by their dotted paths. A fit has one Problem, stored apart."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return name
    if isinstance(value, Problem):
        return None
    if isinstance(value, Network):
        return value.to_json()
    if is_dataclass(value):
        packed = {own.name: pack(getattr(value, own.name), f"{name}.{own.name}", tensors) for own in _stored(value)}
        return {"@": type(value).__name__, **packed}
    if isinstance(value, list):
        return [pack(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: pack(item, f"{name}.{key}", tensors) for key, item in value.items()}
    return value


@dataclass(frozen=True)
class Unpacker:
    """Checks each value against its annotation, and raises ValueError where they differ."""

    tensors: Mapping[str, Tensor]
    problem: Problem
    custom: Mapping[str, Any]

    def __call__(self, packed: Any, kind: Any) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            return self(packed, _choice(packed, arguments))
        if kind is Tensor:
            return self.tensors[packed]
        if kind is Problem:
            return self.problem
        if kind is Network:
            return Network.from_json(packed, self.custom)
        if isinstance(kind, type) and is_dataclass(kind):
            kinds = get_type_hints(kind)
            return kind(
                **{own.name: self(packed[own.name], kinds[own.name]) for own in _stored(kind) if own.name in packed}
            )
        if origin is list and isinstance(packed, list):
            return [self(item, arguments[0]) for item in packed]
        if origin is dict and isinstance(packed, dict):
            return {key: self(item, arguments[1]) for key, item in packed.items()}
        if origin is None and _is_plain(packed, kind):
            return packed
        raise ValueError(f"{packed!r:.40} is no {kind}")


def _stored(kind: Any) -> list[Field]:
    return [item for item in fields(kind) if item.metadata.get("stored", True)]


def _choice(packed: Any, kinds: tuple[Any, ...]) -> Any:
    """The member of a union that the value stands for. Dataclasses are told apart by their names."""
    if packed is None and NoneType in kinds:
        return NoneType
    named = [kind for kind in kinds if isinstance(packed, dict) and packed.get("@") == kind.__name__]
    plain = [kind for kind in kinds if get_origin(kind) is None and _is_plain(packed, kind)]
    return [*named, *plain, *kinds][0]


def _is_plain(packed: Any, kind: type) -> bool:
    if kind is float:
        return isinstance(packed, int | float)
    return isinstance(packed, kind)
