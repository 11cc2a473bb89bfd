"""What an object is made of, leaving out caches and whatever else differs between processes."""

import functools
import gc
import logging
import random
import weakref
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from simstudy.design.digest import bytes_digest

ATOMS = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...)}

# The objects behind `np.random.normal` and `random.random`. SciPy's distributions hold the first.
NUMPY_GLOBAL = np.random.mtrand._rand
PYTHON_GLOBAL: random.Random = random.seed.__self__  # type: ignore[attr-defined]


def contents(value: Any, *, of_library: bool) -> list[Any]:
    """The values inside any object but a set, a module, a class or a function."""
    kind = type(value)
    if kind in (list, tuple):
        return [repr(value)] if set(map(type, value)) <= ATOMS - {str} else list(value)
    if kind in (dict, MappingProxyType):
        return list(value.items())
    if kind is np.ndarray:
        data = value.tolist() if value.dtype.hasobject else _array_digest(value)
        return [str(value.dtype), value.shape, data]
    if isinstance(value, PurePath):
        return [value.as_posix()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, np.ufunc):  # One made by frompyfunc holds the user's function.
        held = [each for each in gc.get_referents(value) if isinstance(each, FunctionType)]
        return [value.__name__, *held]
    if is_incidental(value):
        return []
    if of_library and kind.__name__ in ("DataFrame", "Series") and hasattr(value, "axes"):
        return _pandas_contents(value)
    if of_library and kind.__name__ in ("Dataset", "DataArray") and hasattr(value, "coords"):
        return _xarray_contents(value)
    if of_library and hasattr(value, "__wrapped__") and not isinstance(value, functools.partial):
        # A cached, compiled or vectorised function: its cache is no part of its meaning.
        options = [getattr(value, name, None) for name in ("targetoptions", "otypes")]
        return [value.__wrapped__, *options]
    return _pickled_state(value)


def is_incidental(value: Any) -> bool:
    return (
        isinstance(value, logging.Logger | weakref.WeakKeyDictionary)
        or type(value).__module__ in ("simstudy.study", "simstudy.results")
        or value is NUMPY_GLOBAL
        or value is PYTHON_GLOBAL
    )


def _array_digest(array: np.ndarray[Any, Any]) -> str:
    return bytes_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _pandas_contents(table: Any) -> list[Any]:
    """Labels and values, which stay the same however pandas arranges its blocks."""
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    return [
        part
        for each in [table.index, *columns]
        for part in (each.name, repr(each.dtype), each.to_numpy())
    ]


def _xarray_contents(data: Any) -> list[Any]:
    """Names and values, which stay the same whether or not they have been read from a file yet."""
    dataset = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "values")
    variables = dataset.variables.items()
    return [dataset.attrs, *((k, v.dims, v.attrs, v.to_numpy()) for k, v in variables)]


def _pickled_state(value: Any) -> list[Any]:
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # Locks and open files.
        return [getattr(value, "__name__", None), dict(getattr(value, "__dict__", {}))]
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]
