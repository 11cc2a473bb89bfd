"""The single values behind a measure's cells, for the figures that draw them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from simstudy.arrays import FloatArray
from simstudy.summary.estimates import free_dims, slices
from simstudy.summary.measure import Measure
from simstudy.summary.stored import Stored


class Used(NamedTuple):
    """The values that one cell's measure used, in the order of the replications.

    Attributes
    ----------
    weights
        Each value's share of its replication: under 1 where several are pooled.
    n_values
        How many there were, before any were cut off.
    """

    arrays: dict[str, FloatArray]
    weights: FloatArray
    n_values: int


class UsedValues:
    """Reads what one measure used of a run's replications."""

    def __init__(self, stored: Stored, measure: Measure) -> None:
        self._stored, self.measure = stored, measure
        self._dims = free_dims(stored, measure)
        manifest = stored.manifest
        self._shape = len(manifest), len(manifest.visible), *stored.sizes(self._dims, {})

    def numbering(self) -> xr.Dataset:
        """A Dataset laid out as the summary is, whose `value` numbers the measure's cells."""
        stored = self._stored
        numbers = np.arange(math.prod(self._shape)).reshape(self._shape)
        dims = [*stored.grid_dims(), "method", *self._dims]
        return stored.dataset({"value": (dims, stored.on_grid(numbers, -1))})

    def read(self, numbers: Sequence[int], most: int) -> list[Used]:
        """Up to `most` values of each of the numbered cells."""
        wanted = defaultdict(list)
        for number in numbers:
            condition, column, *element = map(int, np.unravel_index(number, self._shape))
            wanted[condition, self._stored.manifest.visible[column]].append((number, element))
        found = {}
        for part in slices(self._stored, [self.measure], sorted({k for k, _ in wanted})):
            sizes = self._stored.sizes(self._dims, part.window)
            starts = [window.start for window in part.window.values()]
            for method, selection in part.select(self.measure):
                pooled = np.broadcast_shapes(*(a.shape[-2:] for a in selection.arrays.values()))
                shape = len(part.conditions), *sizes, *pooled
                arrays = {k: np.broadcast_to(a, shape) for k, a in selection.arrays.items()}
                used = np.broadcast_to(selection.used, shape)
                for row, condition in enumerate(part.conditions):
                    for number, element in wanted.get((condition, method), ()):
                        inside = [k - start for k, start in zip(element, starts, strict=True)]
                        if all(0 <= k < size for k, size in zip(inside, sizes, strict=True)):
                            found[number] = _cell(arrays, used, (row, *inside), most)
        return [found[number] for number in numbers]


def _cell(arrays: dict[str, Any], used: Any, at: tuple[int, ...], most: int) -> Used:
    replications, elements = np.nonzero(used[at].T)
    first = elements[:most], replications[:most]
    weights = 1 / used[at].sum(axis=0)[first[1]]
    chosen = {role: values[at][first] for role, values in arrays.items()}
    return Used(chosen, weights, len(elements))
