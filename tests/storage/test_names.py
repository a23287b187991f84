"""The stated names cover all that a file can hold, and they alone decide the format."""

import inspect
from dataclasses import dataclass, fields, is_dataclass
from typing import get_args, get_type_hints

import pytest
import torch

import anchornet.api  # noqa: F401  (so that every subclass exists)
from anchornet.model.problem import Problem
from anchornet.spec.options import Options
from anchornet.storage.contents import Joint
from anchornet.storage.names import NAMES
from anchornet.storage.serialiser import Unpacker, pack, stated
from anchornet.storage.soundness import Contents
from anchornet.theory.networks import Network
from anchornet.training.methods.latent.selection import LeftOut


def stored(kind):
    return [own.name for own in fields(kind) if own.metadata.get("stored", True)]


def reachable(kind):
    """A method and a network go by the names of their arguments, and no saved fit has a LeftOut."""
    for own in get_args(kind):
        yield from reachable(own)
    if not is_dataclass(kind) or kind in (Options, Network, LeftOut) or not kind.__module__.startswith("anchornet."):
        return
    for own in (own for own in kind.__subclasses__() if not own.__name__.startswith("_")):
        yield from reachable(own)
    if not inspect.isabstract(kind):
        yield kind
        for name in stored(kind):
            yield from reachable(get_type_hints(kind)[name])


def test_every_type_and_field_is_stated():
    found = {
        kind
        for root in (Problem, *get_type_hints(Contents).values(), *get_type_hints(Joint).values())
        for kind in reachable(root)
    }
    assert found == NAMES.keys() and len({name for name, _ in NAMES.values()}) == len(NAMES)
    for kind in found:
        assert sorted(stated(kind)[1].values()) == sorted(stored(kind)), kind


def test_a_field_that_is_renamed_keeps_its_key(monkeypatch):
    @dataclass
    class Before:
        weights: torch.Tensor

    @dataclass
    class After:
        shares: torch.Tensor

    monkeypatch.setitem(NAMES, Before, ("part", "weights"))
    monkeypatch.setitem(NAMES, After, ("part", "weights=shares"))
    tensors = {}
    record = pack(Before(torch.ones(2)), "own", tensors)
    assert record == pack(After(torch.ones(2)), "own", {}) == {"@": "part", "weights": "own.weights"}
    assert Unpacker(tensors, {})(record, After).shares.tolist() == [1, 1]
    with pytest.raises(ValueError, match="is no"):
        Unpacker(tensors, {})("text", list[int])
