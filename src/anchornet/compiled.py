"""All that the package asks of numba beyond plain loops: its cache, and one instruction written in LLVM's own terms."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

ROWS, LANES = 8, 16  # of a tile: sums that fill half the vector registers of AVX-512, and all those of AVX2


def compiler(*liberties: str) -> Callable[[Any], Any]:
    """A decorator that compiles with these `fastmath` flags, and keeps the result on disk where it can."""

    def compile(function: Any) -> Any:
        compiled = njit(nogil=True, fastmath=set(liberties), error_model="numpy")(function)
        with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
            compiled.enable_caching()
        return compiled

    return compile


inlined = njit(inline="always")


@intrinsic
def add_tile(_: Any, a: Any, across: Any, along: Any, b: Any, c: Any, width: Any, depth: Any) -> Any:
    """Add a product to a ROWS x LANES tile that stays in registers. BLAS would spend as long on set-up at this size."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        a, across, along, b, c, width, depth = arguments
        vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
        )

        def address(base: Any, count: Any, stride: Any, kind: Any) -> Any:
            return builder.inttoptr(builder.add(base, builder.mul(count, stride)), kind.as_pointer())

        targets = [address(c, width.type(row), width, vector) for row in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(address(b, loop.index, width, vector), align=4)
            column = builder.add(a, builder.mul(loop.index, along))
            for row, total in enumerate(sums):
                left = builder.load(address(column, width.type(row), across, ir.FloatType()))
                left = builder.insert_element(vector(None), left, index(0))
                left = builder.shuffle_vector(left, left, ir.VectorType(index, LANES)(None))
                builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(*[types.intp] * 7), generate
