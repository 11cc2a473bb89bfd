"""Give each function its own copy of a value, so that none can change what another sees."""

import copy
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from simstudy.design.fingerprint.contents import NUMPY_GLOBAL, PYTHON_GLOBAL
from simstudy.design.fingerprint.survey import is_generator
from simstudy.design.foreign import Held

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
    if isinstance(value, Held):
        return private_copy(value.fetch())
    return copy.deepcopy(value, _uncopied())


class Copier:
    """Makes copies of a value that many replications use.

    Copying a whole population for each replication could cost more than the study, so large
    arrays are shared, and made read-only.

    Attributes
    ----------
    master
        The value itself, for what cannot change it.
    nbytes
        About how much memory the value holds.
    generators
        The random generators inside the latest copy.
    """

    def __init__(self, value: Any) -> None:
        seen = _uncopied()
        self.master = copy.deepcopy(value, seen)
        parts = [each for key, each in seen.items() if key != id(each)]
        self.nbytes = sum(map(sys.getsizeof, parts or [value]))
        self._large = {
            id(each): each
            for each in parts
            if type(each) is np.ndarray and each.nbytes > _LARGE_ARRAY_BYTES
        }
        for array in self._large.values():
            array.flags.writeable = False
        self.generators: list[Any] = [each for each in parts if is_generator(each)]
        self._generator_ids = list(map(id, self.generators))

    def copy(self) -> Any:
        if not self._large and not self.generators:
            return private_copy(self.master)
        seen = _uncopied() | self._large
        value = copy.deepcopy(self.master, seen)
        self.generators = [seen[key] for key in self._generator_ids if key in seen]
        return value


def _uncopied() -> dict[int, Any]:
    """A memo for `deepcopy`. A copy of a global generator would repeat its draws in every call."""
    return {id(NUMPY_GLOBAL): NUMPY_GLOBAL, id(PYTHON_GLOBAL): PYTHON_GLOBAL}


def _copies_on_write(kind: type) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or kind not in (pandas.DataFrame, pandas.Series):
        return False
    return not pandas.__version__.startswith("2.")
