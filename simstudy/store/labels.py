"""Outputs that are no numbers: a label, such as the chosen model, or a set of labels.

An array that holds any has the dtype object. Its other values are floats, with NaN for no value.
"""

import math
from collections.abc import Iterable, Set
from enum import Enum
from numbers import Real
from typing import Any, Literal

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.design.digest import digest

LabelValue = str | frozenset[str | float]
LabelArray = np.ndarray[Any, np.dtype[np.object_]]
# What an output's labels are. It has sets if any one value is a set.
LabelForm = Literal["label", "set"]

LONGEST = 500  # characters
_DIGEST_ROOM = 20
_CONTAINERS = list, set, np.ndarray


def holds_labels(value: Any, rank: int) -> bool:
    """Whether a value, which is meant to have that many axes, is more than numbers."""
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length, as sets do.
        return _is_sequence(value) and any(holds_labels(each, rank - 1) for each in value)
    if array.shape[rank:] == (0,):  # Nothing tells an empty list of names from one of floats.
        return array.dtype.kind not in "biu"
    if array.dtype.kind == "O":
        return not all(each is None or _is_number(each) for each in array.flat)
    return array.dtype.kind in "UT"


class LabelParser:
    """Turns what users return into labels. Equal ones become one object, and so take no room."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._known: dict[LabelValue, LabelValue] = {}
        self._sets: dict[frozenset[Any], LabelValue] = {}  # by their members as given

    def array(self, value: Any, rank: int) -> LabelArray:
        """Up to `rank` axes of values. A further one is a set. Raises TypeError for all else."""
        array = np.array(self._nested(value, rank), dtype=object)
        if array.ndim < rank and any(type(each) is list for each in array.flat):
            raise TypeError("Its rows differ in length.")
        return array

    def one(self, value: Any) -> LabelValue | float:
        if type(value) is str and value in self._known:
            return self._known[value]
        if (
            isinstance(value, _CONTAINERS) and getattr(value, "ndim", 1) > 0
        ):  # The usual sets, first.
            return self._set(value)
        if _is_number(value):
            return float(value)
        if _is_missing(value):
            return math.nan
        if isinstance(value, Set) or _is_sequence(value):
            return self._set(value)
        if hasattr(value, "item"):  # One of NumPy's strings, or an array with no axis.
            return self.one(value.item())
        return self._shared(_text(value))

    def _nested(self, value: Any, depth: int) -> Any:
        if depth == 0 or not _is_sequence(value):
            return self.one(value)
        if depth == 1:
            return list(map(self.one, _items(value)))
        return [self._nested(each, depth - 1) for each in _items(value)]

    def _set(self, value: Any) -> LabelValue:
        given = frozenset(_items(value))
        if given not in self._sets:
            members = (self._member(each) for each in given if not _is_missing(each))
            # Blanks pad the rows of an array whose sets differ in size.
            self._sets[given] = self._shared(frozenset(members) - {""})
        return self._sets[given]

    def _member(self, value: Any) -> Any:
        if type(value) is str and value in self._known:
            return self._known[value]
        return _plain(value) if _is_number(value) else self._shared(_text(value))

    def _shared(self, label: LabelValue) -> LabelValue:
        if label not in self._known:
            self.nbytes += label.__sizeof__()
        return self._known.setdefault(label, label)


def texts_of(value: LabelValue | float) -> frozenset[str]:
    """The labels that a value is counted under. A number's is its text, such as "2" for 2.0."""
    members = value if isinstance(value, frozenset) else [value]
    return frozenset(each if isinstance(each, str) else str(_plain(each)) for each in members)


def in_order(members: frozenset[str | float]) -> list[str | float]:
    """A set as JSON can hold it, the same in every process."""
    return sorted(members, key=lambda each: (isinstance(each, str), each))


def form_of(values: Iterable[Any]) -> LabelForm | None:
    """None if they are all numbers."""
    types = set(map(type, values))
    if frozenset in types:
        return "set"
    return "label" if str in types else None


def numbers_in(values: FloatArray | LabelArray) -> FloatArray:
    """The values with NaN in place of labels."""
    if values.dtype != object:
        return np.asarray(values, dtype=float)
    numbers = [each if isinstance(each, float) else math.nan for each in values.flat]
    return np.array(numbers).reshape(values.shape)


def labels_in(values: FloatArray | LabelArray) -> LabelArray:
    """The values with None in place of numbers."""
    labels = [None if isinstance(each, float) else each for each in values.flat]
    return np.array(labels, dtype=object).reshape(values.shape)


def _plain(number: Any) -> float:
    return int(number) if float(number).is_integer() else float(number)


def _text(value: Any) -> str:
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.60} is no label.")
    # Neither Parquet nor netCDF could hold half a surrogate pair, or a zero byte.
    text = value.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    if len(text) > LONGEST:  # The digest keeps different texts different.
        return f"{text[: LONGEST - _DIGEST_ROOM]}... {digest(text)}"
    return text


def _is_number(value: Any) -> bool:
    if isinstance(value, Real | np.bool_):
        return True
    # Such as a Decimal, or a library's own scalar. NumPy's strings and arrays can be cast too.
    return hasattr(value, "__float__") and not hasattr(value, "dtype")


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"  # without importing pandas


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _items(value: Any) -> Iterable[Any]:
    items: Iterable[Any] = np.asanyarray(value).tolist() if hasattr(value, "ndim") else value
    return items
