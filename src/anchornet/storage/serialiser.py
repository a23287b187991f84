"""Typed values as JSON and named tensors, and back. Only the types that an annotation allows are ever built."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from torch import Tensor

from anchornet import families
from anchornet.errors import InputError
from anchornet.families import Family
from anchornet.spec.options import Options
from anchornet.storage.names import NAMES
from anchornet.theory.networks import Network
from anchornet.training.methods import METHODS

KIND = "@"  # the key of a record that says what it is
LABEL = str | int | float  # what a bare list holds


def pack(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """JSON for the value. Its tensors go into `tensors`, by their dotted paths."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return name
    if isinstance(value, Family):
        return value.name
    if isinstance(value, Network):
        return value.to_json()
    if is_dataclass(value):
        kind, keys = stated(type(value))
        return {KIND: kind, **{key: pack(getattr(value, own), f"{name}.{key}", tensors) for key, own in keys.items()}}
    if isinstance(value, list | tuple):
        return [pack(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: pack(item, f"{name}.{key}", tensors) for key, item in value.items()}
    return value


def stated(kind: Any) -> tuple[str, dict[str, str]]:
    """A type's name in a file, and the field behind each of its keys.

    A method's are those that its users write. A type from outside the package goes by its own.
    """
    if kind in NAMES:
        name, listed = NAMES[kind]
        return name, {own.partition("=")[0]: own.rpartition("=")[2] for own in listed.split()}
    keys = {own.name: own.name for own in fields(kind) if own.metadata.get("stored", True)}
    return kind.name if issubclass(kind, Options) else kind.__name__, keys


@dataclass(frozen=True)
class Unpacker:
    """Checks each value against its annotation, and raises ValueError where they differ."""

    tensors: Mapping[str, Tensor]
    custom: Mapping[str, Any]
    finite: bool = False  # whether every float must be

    def __call__(self, packed: Any, kind: Any, **supplied: Any) -> Any:
        """The `supplied` fields are those that the caller has already."""
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin in (Union, UnionType):
            return self(packed, _choice(packed, arguments))
        if kind is Tensor:
            return self.tensors[packed]
        if kind is Family:
            return self._family(packed)
        if kind is Network:
            return Network.from_json(packed, self.custom)
        if kind is Options:
            return self._named(packed, kind, "method")(**{key: own for key, own in packed.items() if key != KIND})
        if is_dataclass(kind):
            return self._record(packed, kind, supplied)
        if origin in (list, tuple, Sequence) and isinstance(packed, list):
            items = [self(item, arguments[0] if arguments else LABEL) for item in packed]
            return items if origin is list else tuple(items)
        if origin in (dict, Mapping) and isinstance(packed, dict):
            return {key: self(item, arguments[1]) for key, item in packed.items()}
        if kind is Any or (
            _is_plain(packed, kind) and not (self.finite and kind is float and not math.isfinite(packed))
        ):
            return packed
        raise ValueError(f"{packed!r:.40} is no {kind}")

    def _record(self, packed: dict[str, Any], kind: Any, supplied: dict[str, Any]) -> Any:
        if inspect.isabstract(kind):
            kind = self._named(packed, kind, kind.__name__.lower())
        keys, kinds = stated(kind)[1], _hints(kind)
        wanted = {key: own for key, own in keys.items() if key in packed and own not in supplied}
        return kind(**{own: self(packed[key], kinds[own]) for key, own in wanted.items()}, **supplied)

    def _named(self, packed: dict[str, Any], base: type, what: str) -> Any:
        """The subclass that the record names: one of the package's, or else one that the user supplies."""
        name = packed[KIND]
        supplied = self.custom.get(name)
        for kind in (*NAMES, *METHODS.values()):
            if issubclass(kind, base) and stated(kind)[0] == name:
                return kind
        own = supplied if isinstance(supplied, type) else type(supplied)
        if not issubclass(own, base):
            raise InputError(f"The model uses a custom {what}. Supply its class with custom={{{name!r:.60}: {what}}}.")
        return own

    def _family(self, name: str) -> Family:
        if name not in families.NAMED and name not in self.custom:
            raise InputError(f"The model uses a custom family. Supply it with custom={{{name!r}: family}}.")
        return families.resolve(name if name in families.NAMED else self.custom[name])


_hints = cache(get_type_hints)


def _choice(packed: Any, kinds: tuple[Any, ...]) -> Any:
    """The member of a union that the value stands for. Records are told apart by their names."""
    if packed is None and NoneType in kinds:
        return NoneType
    named = [
        own for own in kinds if is_dataclass(own) and isinstance(packed, dict) and packed.get(KIND) == stated(own)[0]
    ]
    plain = [own for own in kinds if _is_plain(packed, own)]
    lists = [own for own in kinds if isinstance(packed, list) and get_origin(own) in (list, Sequence)]
    return [*named, *plain, *lists, *kinds][0]


def _is_plain(packed: Any, kind: Any) -> bool:
    return kind in (str, int, bool, float, NoneType) and isinstance(packed, int | float if kind is float else kind)
