"""All that the package asks of numba beyond plain loops: its cache, and a few steps in LLVM's own terms."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import config, extending, njit, types
from numba.core import caching, ccallback, cgutils

from anchornet.errors import InputError

if config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise InputError("anchornet's loops need numba's compiler, which NUMBA_DISABLE_JIT turns off. Unset that variable.")

ROWS = 8  # of a tile: enough sums under way to keep two units of multiply-adds busy
VECTOR, LANES = 64, 16  # its width in bytes, and in float32
# Numba's annotations know neither its private options, nor that an intrinsic is called without its first argument.
_jit: Any = partial(cast(Any, njit), no_cfunc_wrapper=True, error_model="numpy")
intrinsic: Callable[[Any], Any] = extending.intrinsic


@cache
def source_digest() -> str:
    """Of every module that compiles loops, and of those that they import, whose constants the loops take in."""
    package = Path(__file__).parent
    texts = {path: path.read_bytes() for path in package.rglob("*.py")}
    users = {path for path, text in texts.items() if b"from anchornet.compiled import" in text}
    imported = {
        name.decode() for path in users for name in re.findall(rb"from anchornet\.([\w.]+) import", texts[path])
    }
    sources = users | {package / f"{name.replace('.', '/')}.py" for name in imported}
    return hashlib.sha256(b"".join(texts[path] for path in sorted(sources & texts.keys()))).hexdigest()


class _StampedCode(caching.CompileResultCacheImpl):
    """Numba checks only a function's own file, though its code holds that of the functions that it calls."""

    def reduce(self, cres: Any) -> Any:
        return source_digest(), super().reduce(cres)

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        return super().rebuild(target_context, payload[1]) if payload[0] == source_digest() else None


class _Cache(caching.FunctionCache):
    """It only saves time, so a damaged or full one costs a compilation and nothing else."""

    _impl_class = _StampedCode

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # damaged bytes can unpickle to any error
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def _cached(compiled: Any, function: Callable) -> Any:
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
        compiled._cache = _Cache(function)  # noqa: SLF001
    return compiled


def compiler(*liberties: str, allocates: bool = True) -> Callable[[Any], Any]:
    """A decorator that compiles with these `fastmath` flags, and keeps the result on disk where it can.

    A function that never `allocates` needs no counts of references, which would take half of the time to compile.
    """
    return lambda function: _cached(_jit(nogil=True, fastmath=set(liberties), _nrt=allocates)(function), function)


def inner(*liberties: str) -> Callable[[Any], Any]:
    """The same for a function that allocates nothing, and that only compiled functions call."""
    return _jit(fastmath=set(liberties), _nrt=False, no_cpython_wrapper=True)


def address_of(score: Callable) -> int:
    """Of a function of three pointers to doubles and a count, compiled for `call_score`."""
    return _callback(score).address


@cache
def _callback(score: Callable) -> Any:
    signature = (*[types.CPointer(types.float64)] * 3, types.intp), types.void
    callback = _cached(ccallback.CFunc(score, signature, {}, {"error_model": "numpy"}), score)
    callback.compile()
    return callback


@intrinsic
def call_score(_: Any, address: Any, eta: Any, y: Any, score: Any, p: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        address, *pointers, p = arguments
        double = ir.DoubleType().as_pointer()
        function = builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [double] * 3 + [p.type]).as_pointer())
        builder.call(function, [*(builder.inttoptr(own, double) for own in pointers), p])

    return types.void(*[types.intp] * 5), generate


inlined = njit(inline="always")


def _view(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
    """Of a contiguous array, from a start and in a shape; without those, all of it in a line."""
    whole = context.make_array(signature.args[0])(context, builder, arguments[0])
    part = context.make_array(signature.return_type)(context, builder)
    data, sizes, strides = whole.data, [whole.nitems], [whole.itemsize]
    if len(arguments) > 1:
        data, sizes = builder.gep(data, [arguments[1]]), arguments[2:]
        strides.insert(0, builder.mul(whole.itemsize, sizes[1]))
    context.populate_array(part, data=data, shape=list(sizes), strides=strides, itemsize=whole.itemsize, meminfo=None)
    return part._getvalue()  # noqa: SLF001


@intrinsic
def block(_: Any, array: Any, start: Any, rows: Any, columns: Any) -> Any:
    """Part of a contiguous array as a matrix. It checks nothing, so it compiles far sooner than `reshape`."""
    return types.Array(array.dtype, 2, "C")(array, *[types.intp] * 3), _view


@intrinsic
def flattened(_: Any, array: Any) -> Any:
    return types.Array(array.dtype, 1, "C")(array), _view


def _marking(*attributes: str) -> Any:
    """A call that gives the calling function these attributes of LLVM's, of which llvmlite lists only some."""

    def mark(_: Any) -> Any:
        return types.void(), lambda context, builder, *rest: set.update(builder.function.attributes, attributes)

    return intrinsic(mark)


# On Intel's processors LLVM would otherwise keep to 256 bits.
widest_vectors = _marking('"prefer-vector-width"="512"')
# A loop that is copied into each of its callers is optimised again in each, for most of the time to compile.
kept_apart = _marking("noinline", '"prefer-vector-width"="512"')
# The same for a function whose own loops are not worth unrolling.
kept_small = _marking("noinline", "optsize")


def _rows_in_registers(context: Any) -> int:
    """A whole tile would fill every vector register of AVX2 or NEON, and leave none for the factors."""
    *_, features = context.codegen().magic_tuple()
    return ROWS if "+avx512f" in features else ROWS // 2


@intrinsic
def _add_tile(_: Any, like: Any, a: Any, across: Any, along: Any, b: Any, c: Any, width: Any, depth: Any) -> Any:
    """Add a product to a tile of ROWS vectors that stays in registers. Addresses and strides are in bytes."""
    bits = like.dtype.bitwidth

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        a, across, along, b, c, width, depth = arguments[1:]
        real, lanes, index = context.get_value_type(like.dtype), 8 * VECTOR // bits, ir.IntType(32)
        vector = ir.VectorType(real, lanes)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f{bits}"
        )

        def address(base: Any, count: Any, stride: Any, kind: Any) -> Any:
            return builder.inttoptr(builder.add(base, builder.mul(count, stride)), kind.as_pointer())

        def add_to(rows: range) -> None:
            targets = [address(c, width.type(row), width, vector) for row in rows]
            sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
            with cgutils.for_range(builder, depth) as loop:
                right = builder.load(address(b, loop.index, width, vector), align=4)
                column = builder.add(a, builder.mul(loop.index, along))
                for row, total in zip(rows, sums, strict=True):
                    left = builder.load(address(column, width.type(row), across, real))
                    left = builder.insert_element(vector(None), left, index(0))
                    left = builder.shuffle_vector(left, left, ir.VectorType(index, lanes)(None))
                    builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
            for target, total in zip(targets, sums, strict=True):
                builder.store(builder.load(total), target, align=4)

        held = _rows_in_registers(context)
        for first in range(0, ROWS, held):
            add_to(range(first, first + held))

    return types.void(like, *[types.intp] * 7), generate


@inner("contract")
def add_product(a: np.ndarray, b: np.ndarray, c: np.ndarray, transpose: bool) -> None:
    """c += a b, or a' b, where c's shape is a multiple of ROWS x LANES. BLAS would spend as long on set-up."""
    kept_apart()
    size = c.itemsize
    across, along = (size, size * a.shape[1]) if transpose else (size * a.shape[1], size)
    left, right, out, width = np.intp(a.ctypes.data), np.intp(b.ctypes.data), np.intp(c.ctypes.data), size * c.shape[1]
    for row in range(0, c.shape[0], ROWS):
        for column in range(0, width, VECTOR):
            place = out + row * width + column
            _add_tile(c, left + row * across, across, along, right + column, place, width, b.shape[0])
