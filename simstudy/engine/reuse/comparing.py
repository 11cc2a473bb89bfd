"""Compare results with those that are stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import BoolArray
from simstudy.store.columns import read_labels, read_output
from simstudy.store.labels import labels_in, numbers_in
from simstudy.store.segments import Span

# Each output's values, with the replications along the first axis.
Values = dict[str, NDArray[Any]]

_ROUNDING = {"rtol": 1e-8, "atol": 1e-11}
_SHORT_DIGITS = 6


def read_values(spans: Sequence[Span]) -> list[Values]:
    """The outputs in each span."""
    found: list[Values] = [
        {
            name: np.empty(
                (span.stop - span.start, *shape), object if name in span.labelled else float
            )
            for name, shape in span.shapes.items()
        }
        for span in spans
    ]
    for name in {name for span in spans for name in span.shapes}:
        for number, start, block in read_output(spans, name):
            first = start - spans[number].start
            found[number][name][first : first + len(block)] = block
        for number, start, block in read_labels(spans, name):
            target = found[number][name][start - spans[number].start :][: len(block)]
            np.copyto(target, block, where=np.isnan(numbers_in(target)))
    return found


def differences(first: Values, second: Values) -> dict[str, BoolArray]:
    """For each output that differs beyond rounding, the replications in which it does."""
    found: dict[str, BoolArray] = {}
    for name in first | second:
        if _are_identical(first.get(name), second.get(name)):
            continue
        one, other = _alike_in_shape(first.get(name), second.get(name))
        close = np.isclose(numbers_in(one), numbers_in(other), equal_nan=True, **_ROUNDING)
        if object in (one.dtype, other.dtype):
            close &= labels_in(one) == labels_in(other)
        if not close.all():
            found[name] = ~np.all(close.reshape(len(close), -1), axis=1)
    return found


def largest_differences(first: Values, second: Values) -> dict[str, float]:
    """For each output that both have, the largest distance between two finite numbers."""
    found = {}
    for name in first.keys() & second.keys():
        if _are_identical(first[name], second[name]):
            found[name] = 0.0
            continue
        one, other = map(numbers_in, _alike_in_shape(first[name], second[name]))
        finite = np.isfinite(one) & np.isfinite(other)
        found[name] = float(np.abs(one[finite] - other[finite]).max(initial=0))
    return found


def is_precise(values: NDArray[Any] | None) -> bool:
    """Whether there is a value with so many digits that it would not come up twice by chance."""
    numbers = np.empty(0) if values is None else numbers_in(values)
    finite = numbers[np.isfinite(numbers)][:100].tolist()
    # A difference of two rounded times, as R's system.time gives, is off in its last bits.
    short = [float(f"{each:.{_SHORT_DIGITS}g}") for each in finite]
    return not np.allclose(short, finite, rtol=1e-9, atol=0)


def _are_identical(one: NDArray[Any] | None, other: NDArray[Any] | None) -> bool:
    """To the bit, as nearly all replays are. This is much the quickest thing to find out."""
    if one is None or other is None or one.shape != other.shape:
        return False
    return one.dtype == other.dtype == float and one.tobytes() == other.tobytes()


def _alike_in_shape(*arrays: NDArray[Any] | None) -> list[NDArray[Any]]:
    """Padded with NaN, as stored rows are to the longest of their neighbours."""
    shapes = [each.shape for each in arrays if each is not None]
    rank = max(map(len, shapes))
    shape = np.max([(*each, *[1] * (rank - len(each))) for each in shapes], axis=0)
    padded = [np.full(shape, np.nan, getattr(each, "dtype", float)) for each in arrays]
    for target, each in zip(padded, arrays, strict=True):
        if each is not None:
            whole = each.reshape(*each.shape, *[1] * (rank - each.ndim))
            target[tuple(map(slice, whole.shape))] = whole
    return padded
