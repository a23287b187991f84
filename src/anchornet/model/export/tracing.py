"""Tensors that record into a graph what is done to them. Their shapes are fixed: those of one row.

A `Traced` carries an example of its value, on which torch works out shapes and strides. A view shares its `Buffer`, and
costs a node only once it is read. Whatever rests on no input is simply computed, and becomes a constant.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from anchornet.model.export.graph import Graph, declared

GATHERED = 64  # entries of a view, up to which one node that picks them beats several that slice


class InexpressibleError(Exception):
    """Its text names what the graph cannot do."""


@dataclass(eq=False)
class Buffer:
    graph: Graph
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype  # in a rough graph it may be single where the tensor's is double
    is_guard: bool | None = None  # for the result of any() or all(): the answer under which code does the general thing

    def shaped(self, shape: Sequence[int]) -> str:
        return (
            self.name if tuple(shape) == self.shape else self.graph.node("Reshape", self.name, self.graph.whole(shape))
        )


class Traced(Tensor):
    # How each operation of torch is recorded, and what stands in for a function that leaves torch.
    record: ClassVar[Callable[..., Any]]
    stand_ins: ClassVar[dict[Callable[..., Any], Callable[..., Any]]] = {}

    example: Tensor
    buffer: Buffer

    @staticmethod
    def __new__(cls: Any, example: Tensor, buffer: Buffer) -> "Traced":
        self = Tensor._make_wrapper_subclass(  # noqa: SLF001
            cls, example.shape, example.stride(), example.storage_offset(), dtype=example.dtype
        )
        self.example, self.buffer = example, buffer
        return self

    @classmethod
    def of(
        cls,
        graph: Graph,
        name: str,
        example: Tensor,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
    ) -> "Traced":
        """`shape` and `dtype` are those of the value in the graph, where they are not the example's."""
        own = example.detach().clone(memory_format=torch.contiguous_format)
        return cls(own, Buffer(graph, name, tuple(example.shape if shape is None else shape), dtype or example.dtype))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in cls.stand_ins:
            return cls.stand_ins[function](*arguments, **(keywords or {}))
        with torch._C.DisableTorchFunctionSubclass():  # noqa: SLF001
            return function(*arguments, **(keywords or {}))

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        if operation.is_view or operation is torch.ops.aten._unsafe_view.default:  # noqa: SLF001
            if (found := operation.decompose(*arguments, **(keywords or {}))) is not NotImplemented:
                return found  # of one that may copy, such as reshape
            found = operation(*examples(arguments), **(keywords or {}))
            return tree_map(lambda own: cls(own, arguments[0].buffer), found)
        return cls.record(operation, arguments, keywords or {})

    def __bool__(self) -> bool:
        """Code may ask any() or all() to skip work that no row needs. In a graph that work is always done."""
        if self.buffer.is_guard is None:
            raise InexpressibleError("a branch on a tensor's value")
        return self.buffer.is_guard

    def tolist(self) -> list:
        return np.full(self.shape, bool(self)).tolist()

    def numpy(self, *, force: bool = False) -> np.ndarray:
        raise InexpressibleError("a step in NumPy")

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Traced({self.example})"


def examples(values: Any) -> Any:
    return tree_map(lambda own: own.example if isinstance(own, Traced) else own, values)


def graph_of(values: Any) -> Graph:
    return next(own for own in tree_leaves(values) if isinstance(own, Traced)).buffer.graph


def unexpanded(values: Tensor) -> Tensor:
    """Without the copies that broadcasting made."""
    for axis, (size, stride) in enumerate(zip(values.shape, values.stride(), strict=True)):
        values = values.narrow(axis, 0, 1) if size > 1 and stride == 0 else values
    return values


def places(view: Traced) -> Tensor:
    """Where each of its entries lies in its buffer."""
    return torch.arange(math.prod(view.buffer.shape)).as_strided(
        view.shape, view.stride(), view.example.storage_offset()
    )


def read(graph: Graph, values: Tensor, dtype: torch.dtype | None = None) -> str:
    """The name of a value of this shape."""
    if not isinstance(values, Traced) or not values.numel():
        return graph.constant(examples(values).detach().to(dtype or values.dtype).numpy())
    compact = unexpanded(values)
    assert isinstance(compact, Traced)
    name = _of_view(compact)
    if (dtype := dtype or values.dtype) != values.buffer.dtype:
        name = graph.node("Cast", name, to=onnx.helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))
    return name if compact.shape == values.shape else graph.node("Expand", name, graph.whole(values.shape))


def precision(graph: Graph, dtype: torch.dtype, operands: Sequence[Tensor]) -> torch.dtype:
    """In a rough graph, numbers that were single stay so until they meet one that is not. So networks run in single."""

    def is_single(own: Tensor) -> bool:
        return own.buffer.dtype != torch.float64 if isinstance(own, Traced) else own.float().to(own.dtype).equal(own)

    floats = [own for own in operands if own.is_floating_point()]
    stays = graph.rough and dtype == torch.float64 and any(isinstance(own, Traced) for own in floats)
    return torch.float32 if stays and all(map(is_single, floats)) else dtype


def numpy_type(dtype: torch.dtype | None) -> np.dtype:
    return torch.empty(0, dtype=dtype).numpy().dtype


def _of_view(view: Traced) -> str:
    buffer, graph, size = view.buffer, view.buffer.graph, math.prod(view.buffer.shape)
    if view.numel() == size and view.is_contiguous():
        return buffer.shaped(view.shape)
    axes = sorted((axis for axis in range(view.ndim) if view.shape[axis] > 1), key=view.stride, reverse=True)
    steps = [size, *map(view.stride, axes), 1]
    sizes = [outer // inner for outer, inner in pairwise(steps)]
    counts = [*(view.shape[axis] for axis in axes), 1]
    if view.numel() > GATHERED and math.prod(sizes) == size:
        starts = np.array(np.unravel_index(int(view.example.storage_offset()), sizes))
        if (starts + counts <= sizes).all():
            name = buffer.shaped(sizes)
            name = (
                name
                if counts == sizes
                else graph.node("Slice", name, graph.whole(starts), graph.whole(starts + counts))
            )
            if axes != sorted(axes):
                name = graph.node("Transpose", name, perm=[*np.argsort(axes).tolist(), len(axes)])
            return graph.node("Reshape", name, graph.whole(view.shape))
    return graph.node("Gather", buffer.shaped([size]), graph.constant(places(view), np.int32))


def write(target: Tensor, values: Tensor, chosen: Any = ...) -> None:
    """target[chosen] = values, which every view of the same buffer then sees."""
    if not isinstance(target, Traced):
        raise InexpressibleError("writing a row's value into a constant")
    buffer, graph, at = target.buffer, target.buffer.graph, places(target)[chosen]
    values, size = values.expand(at.shape), math.prod(buffer.shape)
    if at.numel() == size and at.flatten().equal(torch.arange(size)):
        buffer.name, buffer.shape = read(graph, values, target.dtype), tuple(at.shape)
    else:
        whole = Traced(target.example.as_strided([size], [1], 0), buffer)
        flat = read(graph, whole), graph.whole(at.flatten()), read(graph, values.reshape(-1), target.dtype)
        buffer.name, buffer.shape = graph.node("ScatterElements", *flat), (size,)
    buffer.dtype = target.dtype
    target.example[chosen] = examples(values).to(target.dtype)


Values = Sequence[Tensor]


def when(condition: Tensor, chosen: Callable[[], Values], otherwise: Callable[[], Values]) -> list[Tensor]:
    """Only one of the two is run. Their results have the same shapes."""
    if not isinstance(condition, Traced):
        return list(chosen() if condition else otherwise())
    graph, bodies = graph_of(condition), {}
    test = read(graph, condition)
    for key, branch in (("then_branch", chosen), ("else_branch", otherwise)):
        with graph.inside(repeats=False):
            found = branch()
            bodies[key] = graph.closed([], _outputs(graph, found))
    return _traced(graph, graph.control("If", [test], len(found), **bodies), found)


def repeat(graph: Graph, step: Callable[..., tuple[Tensor, Values]], start: Values, most: int) -> list[Tensor]:
    """step(round, *state) gives whether to go on, and the next state."""
    inputs = [graph.whole(most), graph.constant(True), *(read(graph, own) for own in start)]
    with graph.inside(repeats=True):
        before = [torch.tensor(0), torch.tensor(True), *start]
        names = [graph.name() for _ in before]
        count, _, *state = _traced(graph, names, before)
        goes_on, after = step(count, *state)
        body = graph.closed([*map(_declared, names, before)], _outputs(graph, [goes_on, *after]))
    return _traced(graph, graph.control("Loop", inputs, len(after), body=body), after)


def for_each_row(graph: Graph, function: Callable[..., Values], tables: dict[str, Tensor]) -> list[tuple[str, Tensor]]:
    """From the names of (columns, rows) tables, each with an example of one row, to those of (rows, ...) results."""
    count = graph.node("Gather", graph.node("Shape", next(iter(tables))), graph.whole(1))
    with graph.inside(repeats=False):
        at, goes_on = graph.name(), graph.name()
        rows = [
            Traced.of(graph, graph.node("Gather", name, at, axis=1), own, own.shape[1:]) for name, own in tables.items()
        ]
        found = [own[0] for own in function(*rows)]
        inputs = [declared(at, np.int64, []), declared(goes_on, bool, [])]
        body = graph.closed(inputs, [(goes_on, declared(graph.name(), bool, [])), *_outputs(graph, found)])
    return list(zip(graph.control("Loop", [count, graph.constant(True)], len(found), body=body), found, strict=True))


def _traced(graph: Graph, names: list[str], like: Values) -> list[Tensor]:
    return [Traced.of(graph, name, examples(own)) for name, own in zip(names, like, strict=True)]


def _declared(name: str, like: Tensor) -> onnx.ValueInfoProto:
    return declared(name, numpy_type(like.dtype), like.shape)


def _outputs(graph: Graph, values: Values) -> list[tuple[str, onnx.ValueInfoProto]]:
    return [(read(graph, own), _declared(graph.name(), own)) for own in values]
