"""Names for the array types in signatures, and a way to line arrays up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


def pick(values: FloatArray, axis: int, places: list[int]) -> FloatArray:
    """The layers at some places along an axis, with a layer of NaN for each place of -1."""
    padding = [(0, int(k == axis % values.ndim)) for k in range(values.ndim)]
    return np.pad(values, padding, constant_values=np.nan).take(places, axis)
