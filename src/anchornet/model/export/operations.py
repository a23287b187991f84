"""Torch's operations as ONNX nodes, in their own precision. Torch itself takes apart those that are not here."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.model.export import functions
from anchornet.model.export.tracing import (
    InexpressibleError,
    Traced,
    examples,
    graph_of,
    precision,
    read,
    unexpanded,
    write,
)

ALIKE = "abs add ceil cos div exp floor log mul neg pow reciprocal relu round sigmoid sign sin sqrt sub tanh"
ELEMENTWISE = {
    **{name: name.title() for name in ALIKE.split()},
    **{"maximum": "Max", "minimum": "Min", "clamp_min": "Max"},
    **{"clamp_max": "Min", "bitwise_and": "And", "bitwise_or": "Or", "bitwise_not": "Not", "logical_not": "Not"},
    **{"logical_and": "And", "logical_or": "Or", "isnan": "IsNaN", "isinf": "IsInf", "where": "Where"},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
COMPARISONS = ("eq", "lt", "le", "gt", "ge", "isnan", "isinf")
REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}
FILLED = ("new_zeros", "new_ones", "new_full", "new_empty", "zeros_like", "ones_like", "full_like", "empty_like")
FEW = 2**12  # entries, beyond which a node's own cost no longer matters
# The operand that leaves the other as it is.
NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def record(operation: Any, arguments: tuple, keywords: dict[str, Any]) -> Any:
    name = operation.overloadpacket.__name__
    if name not in REWRITES and (found := operation.decompose(*arguments, **keywords)) is not NotImplemented:
        return found
    if name.endswith("_") and not name.endswith("__"):
        return _in_place(name[:-1], arguments, keywords)
    if name in REWRITES:
        return REWRITES[name](*arguments, **keywords)
    if name in ELEMENTWISE and (keywords.get("alpha", 1) != 1):
        return getattr(torch, name)(arguments[0], arguments[1] * keywords["alpha"])
    if keywords.get("rounding_mode"):
        raise InexpressibleError("rounded division")
    if name not in (*ELEMENTWISE, *REDUCTIONS, *FILLED, *NODES):
        return _taken_apart(operation, arguments, keywords)
    result, graph = operation(*examples(arguments), **examples(keywords)), graph_of((arguments, keywords))
    if name in FILLED or not result.numel():
        return Traced.of(graph, read(graph, torch.zeros_like(result) if "empty" in name else result), result)
    if name in ELEMENTWISE:
        return _elementwise(name, result, arguments)
    if name in REDUCTIONS:
        return _reduced(REDUCTIONS[name], result, *arguments)
    return Traced.of(graph, NODES[name](graph, result, *arguments, **keywords), result)


@cache
def _decompositions() -> Any:
    return torch.export.default_decompositions()


def _taken_apart(operation: Any, arguments: tuple, keywords: dict[str, Any]) -> Any:
    found = _decompositions()[operation](*arguments, **keywords) if operation in _decompositions() else NotImplemented
    if found is NotImplemented:
        raise InexpressibleError(f"torch's {operation.overloadpacket.__name__}")
    return found


def _in_place(name: str, arguments: tuple, keywords: dict[str, Any]) -> Tensor:
    target, *rest = arguments
    if name in ("copy", "fill"):
        write(target, torch.as_tensor(rest[0], dtype=target.dtype))
    elif name == "index_put" and not any(isinstance(own, Traced) for own in rest[0]):
        write(target, rest[1], tuple(slice(None) if own is None else own for own in rest[0]))
    else:
        write(target, getattr(torch.ops.aten, name)(*arguments, **keywords))
    return target


def _copied(values: Traced, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    """A new buffer for the same value, in the shape that it has."""
    buffer, example = values.buffer, values.example.to(dtype or values.dtype)
    stored = precision(buffer.graph, example.dtype, [values])
    if stored == buffer.dtype and values.is_contiguous() and values.numel() == math.prod(buffer.shape):
        return Traced.of(buffer.graph, buffer.name, example, buffer.shape, stored)
    return Traced.of(buffer.graph, read(buffer.graph, values, stored), example, None, stored)


def _elementwise(name: str, result: Tensor, arguments: tuple) -> Tensor:
    graph, plain = graph_of(arguments), examples(arguments)
    dtype = result.dtype if name not in COMPARISONS else torch.result_type(plain[0], plain[-1])
    operands = [own if isinstance(own, Tensor) else torch.tensor(own, dtype=dtype) for own in arguments]
    first, last = operands[0], operands[-1]
    if name in NEUTRAL and not isinstance(last, Traced) and (last == NEUTRAL[name]).all():
        return _copied(first.expand(result.shape), dtype=dtype)  # type: ignore[arg-type]
    if name == "where" and not isinstance(first, Traced) and (first.all() or not first.any()):
        return operands[1 if first.all() else 2].to(dtype).expand(result.shape).clone()
    if dtype == torch.bool and name in ("where", "mul"):  # for which the runtime has no kernel
        return first & last if name == "mul" else (first & operands[1]) | (~first & last)
    if name == "pow" and not isinstance(last, Traced) and (last == 2).all():
        return first * first
    dtype = dtype if name in COMPARISONS else precision(graph, dtype, operands)
    types = [torch.bool if name == "where" and not at else dtype for at in range(len(operands))]
    if torch.broadcast_shapes(*(unexpanded(own).shape for own in operands)) == result.shape:
        operands = [*map(unexpanded, operands)]
    operands = _as_stored(operands)
    shape = torch.broadcast_shapes(*(own.shape for own in operands))
    return Traced.of(
        graph,
        graph.node(ELEMENTWISE[name], *map(partial(read, graph), operands, types)),
        result,
        shape,
        None if name in COMPARISONS else dtype,
    )


def _as_stored(operands: list[Tensor]) -> list[Tensor]:
    """In the shapes that they have in the graph, which cost no node, wherever they then pair up as they did."""

    def stored(own: Tensor) -> Tensor:
        is_whole = isinstance(own, Traced) and own.is_contiguous() and own.numel() == math.prod(own.buffer.shape)
        return (
            own.view(own.buffer.shape)
            if isinstance(own, Traced) and is_whole
            else own.reshape(())
            if own.numel() == 1
            else own
        )

    def pairs(values: list[Tensor]) -> Tensor:
        places = (torch.arange(own.numel()).view(own.shape) for own in values)
        return torch.stack(torch.broadcast_tensors(*places)).view(len(values), -1)

    found, size = [*map(stored, operands)], max(own.numel() for own in operands)
    like = next((own.shape for own in found if isinstance(own, Traced) and own.numel() == size), None)
    alike = [own.reshape(like) if like is not None and own.numel() == size else own for own in found]
    for tried in (found, alike) if size <= FEW else ():
        with suppress(RuntimeError):  # they do not broadcast at all
            if pairs(tried).equal(pairs(operands)):
                return tried
    return operands


def _reduced(kind: str, result: Tensor, values: Traced, axes: Any = None, *_: Any) -> Tensor:
    graph = values.buffer.graph
    if values.numel() == result.numel():
        return values.to(result.dtype).reshape(result.shape).clone()
    if not values.numel():
        return result
    axes = graph.whole(axes or range(values.ndim))
    name = graph.node(kind, read(graph, values, result.dtype), axes, keepdims=int(result.ndim == values.ndim))
    return Traced.of(graph, name, result)


def _guard(values: Tensor, dim: Any = None, keepdim: bool = False, *, some: bool) -> Tensor:
    truths, axes = values if values.dtype == torch.bool else values != 0, () if dim is None else dim
    found = truths.amax(axes, keepdim) if some else truths.amin(axes, keepdim)
    assert isinstance(found, Traced)
    return Traced(found.example, replace(found.buffer, is_guard=some))


def _multiplied(left: Tensor, right: Tensor) -> Tensor:
    """An empty sum, and a sum of one term, need no matrix product."""
    result, graph = examples(left) @ examples(right), graph_of((left, right))
    if not left.numel() or not right.numel():
        return Traced.of(graph, read(graph, result), result)
    if left.shape[-1] == 1 and min(left.ndim, right.ndim) > 1:
        return left * right
    dtype = precision(graph, result.dtype, (left, right))
    return Traced.of(
        graph, graph.node("MatMul", read(graph, left, dtype), read(graph, right, dtype)), result, None, dtype
    )


def _joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    result, graph, parts = torch.cat(examples(parts), dim), graph_of(parts), [own for own in parts if own.numel()]
    dtype = precision(graph, result.dtype, parts)
    names = [read(graph, own, dtype) for own in parts or [result]]
    return Traced.of(
        graph, names[0] if len(names) == 1 else graph.node("Concat", *names, axis=dim), result, None, dtype
    )


def _indexed(values: Tensor, indices: list[Tensor | None]) -> Tensor:
    axes = [at for at, own in enumerate(indices) if own is not None]
    if not any(isinstance(own, Traced) for own in indices):
        key = tuple(slice(None) if own is None else own for own in indices)
        return _picked(values, lambda places: places[key])
    given = [own for own in indices if own is not None]
    if len(axes) > 1 or given[0].dtype == torch.bool:
        raise InexpressibleError("a choice of entries that changes in number")
    found = values.index_select(axes[0], given[0].flatten())
    return found.reshape(*values.shape[: axes[0]], *given[0].shape, *values.shape[axes[0] + 1 :])


def _selected(values: Tensor, dim: int, index: Tensor) -> Tensor:
    result = examples(values).movedim(dim, 0)[examples(index)].movedim(0, dim)
    graph = graph_of((values, index))
    if not result.numel():
        return result
    dtype = precision(graph, result.dtype, [values])
    return Traced.of(
        graph, graph.node("Gather", read(graph, values, dtype), read(graph, index), axis=dim), result, None, dtype
    )


def _picked(values: Tensor, choose: Callable[[Tensor], Tensor]) -> Tensor:
    """What a function that only moves entries about makes of these."""
    places = choose(torch.arange(values.numel()).view(values.shape))
    if places.flatten().equal(torch.arange(values.numel())):
        return values.reshape(places.shape).clone()
    return values.flatten().index_select(0, places.flatten()).view(places.shape)


def _padded(graph: Any, result: Tensor, values: Tensor, sizes: list[int], value: float = 0.0) -> str:
    ends = np.pad(sizes, (0, 2 * values.ndim - len(sizes))).reshape(-1, 2)[::-1].T.flatten()
    if not values.numel():
        return read(graph, result)
    fill = read(graph, torch.tensor(value, dtype=values.dtype))
    return graph.node("Pad", read(graph, values), graph.whole(ends), fill) if any(sizes) else read(graph, values)


def _sampled(graph: Any, result: Tensor, table: Tensor, places: Tensor, mode: int, padding: int, corners: bool) -> str:
    if (mode, padding) != (0, 1):
        raise InexpressibleError("this kind of grid_sample")
    inputs = read(graph, table), read(graph, places)
    return graph.node("GridSample", *inputs, padding_mode="border", align_corners=int(corners))


def _clamped(values: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if isinstance(values, Traced) and all(isinstance(own, int | float) for own in (min, max)):
        graph, operands = values.buffer.graph, [values, *(torch.tensor(own, dtype=values.dtype) for own in (min, max))]
        dtype = precision(graph, values.dtype, operands)
        name = graph.node("Clip", *(read(graph, own, dtype) for own in operands))
        return Traced.of(graph, name, values.example.clamp(min, max), None, dtype)
    values = values if min is None else values.clamp_min(min)
    return values if max is None else values.clamp_max(max)


def _counted(ordered: Tensor, values: Tensor, *, right: bool = False, side: str | None = None, **_: Any) -> Tensor:
    return (ordered <= values[..., None] if right or side == "right" else ordered < values[..., None]).sum(-1)


def _running_least(values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    last, size = values.movedim(dim, -1), values.shape[dim]
    earlier = torch.ones(size, size, dtype=torch.bool).tril()
    return torch.where(earlier, last[..., None, :], torch.inf).amin(-1).movedim(-1, dim), values.new_zeros(
        values.shape
    ).long()


def _added_at(values: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    spread = (index[:, None] == torch.arange(values.shape[dim])).to(values.dtype)
    return values + (source.movedim(dim, -1) @ spread).movedim(-1, dim)


def _scattered(values: Tensor, source: Tensor, dim: int, chosen: Any) -> Tensor:
    graph = graph_of((values, source))
    found = Traced.of(graph, read(graph, values), examples(values))
    write(found, source, (*[slice(None)] * (dim % values.ndim), chosen))
    return found


def _cholesky(matrices: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    columns = []
    for at in range(size := matrices.shape[-1]):
        columns.append(matrices[..., at] / matrices[..., at, at, None].sqrt() * (torch.arange(size) >= at))
        matrices = matrices - columns[-1][..., None] * columns[-1][..., None, :]
    return torch.stack(columns, -1), torch.zeros(matrices.shape[:-2], dtype=torch.int32)


def _refused(what: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise InexpressibleError(what)

    return refuse


aten = torch.ops.aten
# Each gives the name of one node's result.
NODES: dict[str, Callable[..., str]] = {
    "constant_pad_nd": _padded,
    "grid_sampler_2d": _sampled,
    "cumsum": lambda graph, result, values, dim, **_: graph.node(
        "CumSum", read(graph, values, result.dtype), graph.whole(dim)
    ),
    "gather": lambda graph, _, values, dim, index: graph.node(
        "GatherElements", read(graph, values), read(graph, index), axis=dim
    ),
    "argmin": lambda graph, _, values, dim: graph.node("ArgMin", read(graph, values), axis=dim, keepdims=0),
    "_softmax": lambda graph, _, values, dim, __: graph.node("Softmax", read(graph, values), axis=dim),
    "_log_softmax": lambda graph, _, values, dim, __: graph.node("LogSoftmax", read(graph, values), axis=dim),
}
# Each gives the result by other operations.
REWRITES: dict[str, Callable[..., Any]] = {
    **functions.REWRITES,
    **dict.fromkeys(("clone", "_to_copy"), _copied),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), _multiplied),
    **dict.fromkeys(("addmm", "baddbmm"), lambda bias, left, right: _multiplied(left, right) + bias),
    "addcmul": lambda base, left, right, value=1: base + left * right * value,
    "any": partial(_guard, some=True),
    "all": partial(_guard, some=False),
    "ne": lambda left, right: ~(left == right),
    "rsub": lambda values, other: torch.tensor(other, dtype=torch.result_type(values, other)) - values,
    "remainder": lambda values, other: values - (values / other).floor().to(values.dtype) * other,
    "clamp": _clamped,
    "min": lambda values, dim: (values.amin(dim), values.argmin(dim)),
    "cat": _joined,
    "index": _indexed,
    "index_select": _selected,
    "select_scatter": _scattered,
    "slice_scatter": lambda values, source, dim, *ends: _scattered(values, source, dim, slice(*ends)),
    "index_add": _added_at,
    "stack": lambda parts, dim=0: torch.cat([own.unsqueeze(dim) for own in parts], dim),
    "flip": lambda values, dims: _picked(values, lambda places: places.flip(dims)),
    "searchsorted": _counted,
    "bucketize": lambda values, ordered, **options: _counted(ordered, values, **options),
    "isin": lambda values, among, **_: (values[..., None] == among).any(-1),
    "cummin": _running_least,
    "linalg_cholesky_ex": _cholesky,
    "_linalg_check_errors": lambda *_, **__: None,
    "_local_scalar_dense": _refused("a branch on a tensor's value"),
}
# Torch would take these apart into many nodes, where the runtime broadcasts by itself.
PRODUCTS: dict[Any, Any] = dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__), _multiplied)
Traced.record, Traced.stand_ins = record, functions.STAND_INS | PRODUCTS
