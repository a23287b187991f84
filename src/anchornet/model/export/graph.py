"""An ONNX graph as it is written: nodes, constants and nested bodies, with nothing twice and nothing unused."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

OPSETS = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
DOMAINS = {"LabelEncoder": "ai.onnx.ml", "MurmurHash3": "com.microsoft"}
SMALL = 64  # entries. A larger constant stands once, in the body for one row
IR_VERSION = 9  # that of those opsets, so that runtimes older than the writer can read it


@dataclass
class _Body:
    repeats: bool  # whether it is a loop's, from which whatever does not change can be lifted
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    known: dict[str, list[str]] = field(default_factory=dict)  # each node's outputs, by what it computes


class Graph:
    def __init__(self, *, rough: bool) -> None:
        self.rough = rough  # whether the networks and the error function may be in single precision
        self._bodies, self._numbers = [_Body(repeats=False)], itertools.count()
        self._constants: dict[str, np.ndarray] = {}
        self._depths: dict[str, int] = {}

    def name(self) -> str:
        """A new one, for a value of the innermost body."""
        name = f"_{next(self._numbers):x}"
        self._depths[name] = len(self._bodies) - 1
        return name

    def constant(self, values: Any, dtype: Any = None) -> str:
        array = np.asarray(values, dtype).copy(order="C")
        name = "_k" + hashlib.sha256(repr((array.dtype, array.shape)).encode() + array.tobytes()).hexdigest()[:12]
        self._constants[name] = array
        return name

    def whole(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """The name of its output. It goes in the outermost loop in which it can be worked out."""
        depth, needed = len(self._bodies) - 1, max(self._depths.get(name, 0) for name in inputs)
        while depth > needed and self._bodies[depth].repeats:
            depth -= 1
        key = repr((kind, inputs, attributes))
        for body in self._bodies[: depth + 1]:
            if key in body.known:
                return body.known[key][0]
        self._depths[name := self.name()] = depth
        self._bodies[depth].known[key] = [name]
        self._bodies[depth].nodes.append(helper.make_node(kind, inputs, [name], domain=DOMAINS.get(kind), **attributes))
        return name

    def control(self, kind: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> list[str]:
        """A node that has bodies."""
        names = [self.name() for _ in range(outputs)]
        self._bodies[-1].nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    @contextmanager
    def inside(self, *, repeats: bool) -> Iterator[None]:
        self._bodies.append(_Body(repeats))
        try:
            yield
        finally:
            self._bodies.pop()

    def closed(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.GraphProto:
        """The innermost body. Each output is a value, and how the body declares it."""
        copies = [helper.make_node("Identity", [value], [declared.name]) for value, declared in outputs]
        needed, kept = {declared.name for _, declared in outputs}, []
        for node in reversed([*self._bodies[-1].nodes, *copies]):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(_reads(node))
        own, constants = self.name(), {}
        for node in kept:  # a body is handed each outer value anew at every run, so it has small constants of its own
            for at, name in enumerate(node.input):
                if name in self._constants and (self._constants[name].size <= SMALL or len(self._bodies) == 1):
                    node.input[at], constants[name + own] = name + own, self._constants[name]
        if len(self._bodies) == 2:
            constants |= {
                name: values for name, values in self._constants.items() if name in needed and values.size > SMALL
            }
        tensors = [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()]
        return helper.make_graph(kept[::-1], own, inputs, [declared for _, declared in outputs], tensors)


def declared(name: str, dtype: Any, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def as_model(graph: onnx.GraphProto, notes: dict[str, str]) -> onnx.ModelProto:
    domains = {"", *(node.domain for node in graph.node)}
    opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items() if domain in domains]
    model = helper.make_model(graph, producer_name="anchornet", opset_imports=opsets, ir_version=IR_VERSION)
    helper.set_model_props(model, notes)
    return model


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
