"""A value of `WIDTH` floats for Numba kernels, which the processor adds or multiplies at once.

The compiler vectorises a short inner loop only when it can prove that the arrays do not overlap,
and even then keeps no running sum in registers. Spelling the vectors out is three times faster.
`load` and `store` take a position in the flattened C-contiguous array, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from simstudy.irt.jit import jit

WIDTH = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _load(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _LANES(array, types.intp), emit


def _store(_: Any, array: Any, position: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _LANES), emit


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)


def _define(function: Callable[[Any, Any], Any], instruction: str) -> None:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    apply: Any = intrinsic(lambda _, left, right: (_LANES(_LANES, _LANES), emit))
    overload(function)(
        lambda left, right: (
            (lambda left, right: apply(left, right)) if left == right == _LANES else None
        )
    )


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


@jit
def aligned_zeros(size: int, dtype: Any) -> Any:
    """Zeros that start on a 64-byte cache line, since a vector across two lines costs double."""
    padded = np.zeros(size + 64, dtype)
    start = -np.int64(padded.ctypes.data) % 64 // padded.itemsize
    return padded[start : start + size]
