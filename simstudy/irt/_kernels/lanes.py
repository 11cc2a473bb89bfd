"""Vectors of numbers, the lanes, for Numba kernels, which the processor works on all at once.

The compiler vectorises a short inner loop only when it can prove that the arrays do not overlap,
and even then keeps nothing in registers from one pass to the next. Spelling the vectors out is two
to three times as fast, and LLVM fits them to whatever vector unit the processor has.

Lanes come from `load`, on an array of float64 or uint64. They take the operators at the foot of
this file, with other lanes or with one number on the right.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from simstudy.irt._kernels.jit import jit

WIDTH = 16
"""The lanes that `load` gives. It sets only the speed: no grid or random draw depends on it."""


class _Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__(name=f"Lanes({dtype} x {count})")
        self.dtype, self.count = dtype, count


register_model(_Lanes)(
    lambda manager, lanes: models.PrimitiveModel(
        manager, lanes, ir.VectorType(manager[lanes.dtype].get_value_type(), lanes.count)
    )
)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: _Lanes) -> Any:
    """A pointer to lanes, where the first two arguments are an array and a position in it."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _spread(builder: Any, number: Any, count: int) -> Any:
    """A vector with the number in every lane."""
    blank, index = ir.Constant(ir.VectorType(number.type, count), None), ir.IntType(32)
    first = builder.insert_element(blank, number, index(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(index, count), None))


def loader(count: int) -> Any:
    """A `load` for code that needs a certain number of lanes, whatever `WIDTH` is."""

    def load(_: Any, array: Any, position: Any) -> Any:
        """The lanes from a position in a flattened C-contiguous array. Bounds are not checked."""
        lanes = _Lanes(array.dtype, count)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, signature, arguments, lanes), align=8)

        return lanes(array, types.intp), emit

    return intrinsic(load)


def _store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, lanes)
        builder.store(arguments[2], address, align=8)

    return types.void(array, types.intp, _Lanes(array.dtype, lanes.count)), emit


def _add_where_below(_: Any, totals: Any, words: Any, limit: Any, gain: Any) -> Any:
    """totals + gain * (words < limit), with each 64-bit lane taken as two of 32 bits."""
    n_halves = 2 * totals.count

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        halves = ir.VectorType(ir.IntType(32), n_halves)
        totals, words = (builder.bitcast(lanes, halves) for lanes in arguments[:2])
        limit, gain = (_spread(builder, number, n_halves) for number in arguments[2:])
        below = builder.icmp_unsigned("<", words, limit)
        added = builder.select(below, builder.add(totals, gain), totals)
        return builder.bitcast(added, arguments[0].type)

    return totals(totals, words, types.uint32, types.int32), emit


load: Any = loader(WIDTH)
store: Any = intrinsic(_store)
add_where_below: Any = intrinsic(_add_where_below)


@jit
def aligned_zeros(size: int, dtype: Any) -> Any:
    """Zeros that start on a 64-byte cache line, since a vector across two lines costs double."""
    padded = np.zeros(size + 64, dtype)
    start = -np.int64(padded.ctypes.data) % 64 // padded.itemsize
    return padded[start : start + size]


def _define(function: Callable[[Any, Any], Any], dtype: Any, instruction: str) -> None:
    """Make an operator run an LLVM instruction on lanes of this type."""

    def emit(_context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        if not isinstance(signature.args[1], _Lanes):
            right = _spread(builder, right, signature.args[0].count)
        return getattr(builder, instruction)(left, right)

    def typed(_: Any, left: Any, right: Any) -> Any:
        return left(left, left if isinstance(right, _Lanes) else dtype), emit

    apply: Any = intrinsic(typed)

    def for_lanes(left, right):  # type: ignore[no-untyped-def]  # as the lambda's
        if isinstance(left, _Lanes) and left.dtype == dtype:
            return lambda left, right: apply(left, right)
        return None

    overload(function)(for_lanes)


_define(operator.add, types.float64, "fadd")
_define(operator.mul, types.float64, "fmul")
_define(operator.add, types.uint64, "add")
_define(operator.xor, types.uint64, "xor")
_define(operator.or_, types.uint64, "or_")
_define(operator.lshift, types.uint64, "shl")
_define(operator.rshift, types.uint64, "lshr")
