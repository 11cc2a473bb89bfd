"""The outline of a study's code: what stays the same on another Python, CPU or hash seed.

A fingerprint is exact, so it changes with the last bit of a computed constant. When it changes but
the outline does not, the change may be harmless, and a replay settles whether it is. An outline
alone never accepts a result.
"""

import enum
import os
import sys
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from simstudy.design.digest import bytes_digest, digest
from simstudy.design.fingerprint.reach import Namespace, Reach, is_numerics
from simstudy.design.fingerprint.source import assignments, portable_form, text_of
from simstudy.design.folder import StudyFolder
from simstudy.design.foreign import Foreign

_ARRAY_BITS = 26
_CHUNK = 1 << 20
_LONG_LIST = 100
_DATA_PACKAGES = {"builtins", "collections", "types", "numpy", "pandas", "xarray"}


class Outline(Reach):
    """A reach that leaves out spelling, rounding errors and, with `any_order`, the order of names.

    Attributes
    ----------
    vague
        The parts that hold names in some order, or an object of xarray or of simstudy. The empty
        name stands for the value itself.
    located
        The parts that hold an absolute path, and so may change when the project is moved.
    """

    def __init__(self, packages: frozenset[str], folder: StudyFolder, *, any_order: bool) -> None:
        super().__init__(packages, folder)
        self.vague: set[str] = set()
        self.located: set[str] = set()
        self._any_order = any_order
        self._within = [""]

    def describe(self, value: Any) -> str:
        if type(value).__name__ == "cython_function_or_method":  # Its type is Cython's version's.
            return str(value.__qualname__)
        return super().describe(value)

    def _foreign_parts(self, value: Foreign) -> Mapping[str, str]:
        return value.outlines

    def _atom(self, value: object) -> str:
        if isinstance(value, str) and os.path.isabs(value):  # noqa: PTH117  (It is quicker.)
            self.located.add(self._within[-1])
            # Where a file lies is no part of it, and nor is the name of the project's folder.
            is_above = self._folder is not None and self._folder.lies_in(Path(value))
            return repr("" if is_above else Path(value).name)
        return f"{value:.11e}" if isinstance(value, float | complex) else repr(value)

    def _code(self, code: CodeType) -> str:
        return portable_form(code)

    def _inside(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (list, tuple, dict):
            parts = [self.describe(each) for each in (value.items() if kind is dict else value)]
            if self._any_order and len(value) > 1 and all(type(each) is str for each in value):
                self.vague.add(self._within[-1])
                return sorted(parts)
            return parts
        if kind is np.ndarray and value.dtype.kind in "fc":
            return [str(value.dtype), str(value.shape), _rounded(value)]
        if isinstance(value, np.inexact):
            return [self._atom(value.item())]
        if isinstance(value, enum.Enum):
            return [self.describe(value.name), self.describe(value.value)]
        if _is_stock_distribution(value):  # Its insides hold docstrings, and change with SciPy.
            return [self.describe([value.dist.name, value.args, value.kwds, value.random_state])]
        if is_numerics(kind.__module__) or kind.__module__.startswith("xarray."):
            self.vague.add(self._within[-1])
        if is_numerics(kind.__module__) and (state := getattr(value, "__dict__", None)):
            return [self.describe(each) for each in state.values()]  # Whatever their names are.
        return super()._inside(value)

    def _global(self, namespace: Namespace, name: str, attributes: list[str]) -> str:
        # What the user typed is exact: a tiny edit, or a new order, is an edit all the same.
        if typed := assignments(text_of(namespace.get("__file__") or "")).get(name):
            self.parts[f"the text of {name}, {digest(*typed)}"] = ""
        return super()._global(namespace, name, attributes)

    def _part(self, name: str, identity: Hashable, content: Callable[[], list[str]]) -> str:
        self._within.append(name)
        label = super()._part(name, identity, content)
        self._within.pop()
        return label

    def _members(self, kind: type) -> list[tuple[str, Any]]:
        if not issubclass(kind, enum.Enum | tuple):
            return super()._members(kind)
        # Each version of Python gives enums and named tuples other private members.
        public = [each for each in super()._members(kind) if not each[0].startswith("_")]
        fields = getattr(kind, "_fields", ())
        declared = [fields, getattr(kind, "_field_defaults", {}), getattr(kind, "__members__", {})]
        return [each for each in public if each[0] not in fields] + [("declared", declared)]


class _DataOutline(Outline):
    """The numbers and text in a value, without its code or the insides of libraries' objects."""

    def _definition(self, value: Any) -> str:
        return ""

    def _module(self, module: Any) -> str:
        return ""

    def _inside(self, value: Any) -> list[str]:
        kind = type(value)
        if (
            kind in (list, tuple)
            and len(value) > _LONG_LIST
            and set(map(type, value)) <= {int, float}
        ):
            return [_rounded(np.array(value, dtype=float))]
        is_data = kind.__module__.partition(".")[0] in _DATA_PACKAGES
        return super()._inside(value) if is_data or not self._is_library(kind.__module__) else []


def data_digest(value: Any, folder: StudyFolder) -> str:
    """Eight hex digits for the data in a value, which stay the same from one process to another."""
    try:
        return digest(_DataOutline(frozenset(), folder, any_order=True).describe(value))[:8]
    except RecursionError:  # Too deeply linked to compare.
        return ""


def _is_stock_distribution(value: Any) -> bool:
    """Whether it is one of SciPy's named distributions, frozen as by `stats.t(3)`."""
    stats = sys.modules.get("scipy.stats")
    if stats is None or not isinstance(value, stats.distributions.rv_frozen):
        return False
    return type(getattr(stats, value.dist.name, None)) is type(value.dist)


def _rounded(array: np.ndarray[Any, Any]) -> str:
    """A digest of an array, to about eight digits of its largest value."""
    flat = array.reshape(-1)
    digests = []
    for start in range(0, len(flat), _CHUNK):
        chunk = flat[start : start + _CHUNK]
        largest = np.abs(chunk[np.isfinite(chunk)]).max(initial=0)
        # The factor keeps a largest value of 1, give or take a bit, away from a change of unit.
        exponent = int(np.frexp(0.77 * float(largest))[1])
        with np.errstate(all="ignore"):
            steps = np.round(chunk / np.ldexp(1.0, exponent) * np.float64(2**_ARRAY_BITS)) + 0.0
        digests += [exponent, bytes_digest(np.where(np.isnan(steps), np.inf, steps).tobytes())]
    return digest(*digests)
