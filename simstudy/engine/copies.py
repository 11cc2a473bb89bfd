"""Give each function its own copy of a value, so that none can change what another sees."""

import copy
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

IMMUTABLE = {
    type(None), bool, int, float, complex, str, bytes, range, type, FunctionType,
    BuiltinFunctionType, ModuleType, np.float64, np.float32, np.int64, np.int32, np.bool_,
}  # fmt: skip
_LARGE_ARRAY_BYTES = 1 << 20


def private_copy(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy(order="K")
    if kind is tuple or kind is list:
        return kind(value if set(map(type, value)) <= IMMUTABLE else map(private_copy, value))
    if kind is dict:
        return {key: private_copy(each) for key, each in value.items()}
    if _copies_on_write(kind):
        return value.copy(deep=False)
    return copy.deepcopy(value)


def copier(value: Any) -> tuple[Callable[[], Any], int]:
    """A way to copy a value that many replications use, and about how many bytes it holds.

    Copying a whole population for each replication could cost more than the study, so large
    arrays are shared, and made read-only.
    """
    if type(value) in IMMUTABLE:
        return lambda: value, sys.getsizeof(value)
    seen: dict[int, Any] = {}
    master = copy.deepcopy(value, seen)
    large = {
        id(each): each
        for each in seen.values()
        if type(each) is np.ndarray and each.nbytes > _LARGE_ARRAY_BYTES
    }
    for array in large.values():
        array.flags.writeable = False
    size = sum(map(sys.getsizeof, seen.values()))
    if large:
        return lambda: copy.deepcopy(master, large.copy()), size
    return lambda: private_copy(master), size


def _copies_on_write(kind: type) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or kind not in (pandas.DataFrame, pandas.Series):
        return False
    return not pandas.__version__.startswith("2.")
