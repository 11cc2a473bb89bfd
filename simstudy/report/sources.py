"""The replications behind a summary's cells, from a run's store or from a user's frame.

A measure's variable carries its source in its `encoding`, which xarray keeps through a selection,
drops in arithmetic, and never saves or compares.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.report.specs import Spec
from simstudy.summary.coordinates import labelled_dataset
from simstudy.summary.estimates import free_dims, slices
from simstudy.summary.kinds import CUSTOM
from simstudy.summary.measure import Measure
from simstudy.summary.resampling import Presentation
from simstudy.summary.selection import Selection
from simstudy.summary.slices import label_forms
from simstudy.summary.stored import Stored

_KEY, _INDEPENDENT = "simstudy_source", "simstudy_independent"


class Block(NamedTuple):
    """What a measure used in some cells, shaped (cell, pooled element, replication).

    Attributes
    ----------
    places
        Where these cells stand among those that were asked for.
    """

    places: IntArray
    arrays: dict[str, FloatArray]
    used: BoolArray


class Source(ABC):
    """Reads what one measure used. Cells are numbered along (condition, method, output dims)."""

    measure: Measure
    is_paired = True  # whether the methods' replications at one position had the same data

    @abstractmethod
    def numbers(self, cells: xr.DataArray) -> IntArray:
        """The number of each cell of a selection from the measure's variable, flattened."""

    @abstractmethod
    def _selections(self, numbers: IntArray) -> Iterator[tuple[IntArray, Selection]]:
        """Selections that cover these cells, each with the numbers of all that it holds."""

    @property
    def knows_errors(self) -> bool:
        """Whether it can tell how the cells' errors go together."""
        return True

    @property
    def holds_labels(self) -> bool:
        """Whether its arrays are the codes of labels, and so are nothing to draw."""
        return self.measure.kind.reads_labels

    def blocks(self, numbers: IntArray) -> Iterator[Block]:
        order = np.argsort(numbers)
        for held, selection in self._selections(numbers):
            places = order[np.searchsorted(numbers, held, sorter=order) % len(numbers)]
            if not (wanted := numbers[places] == held).any():
                continue
            pooled = np.broadcast_shapes(*(np.shape(a)[-2:] for a in selection.arrays.values()))
            shape = *held.shape, *pooled
            arrays = {k: np.broadcast_to(a, shape)[wanted] for k, a in selection.arrays.items()}
            yield Block(places[wanted], arrays, np.broadcast_to(selection.used, shape)[wanted])

    def __deepcopy__(self, _: object) -> Self:
        return self


class StoredSource(Source):
    """A measure of a run.

    Attributes
    ----------
    functions
        For a custom measure whose code is at hand, its function in each condition.
    """

    def __init__(
        self, stored: Stored, measure: Measure, functions: Sequence[Callable[..., Any]] | None
    ) -> None:
        self._stored, self.measure, self.functions = stored, measure, functions
        self.vocabulary = stored.vocabulary

    @property
    def knows_errors(self) -> bool:
        return self.measure.kind is not CUSTOM or self.functions is not None

    @property
    def holds_labels(self) -> bool:
        return bool(label_forms(self._stored, self.measure))

    def numbers(self, cells: xr.DataArray) -> IntArray:
        stored = self._stored
        dims = [*stored.grid_dims(), "method", *free_dims(stored, self.measure)]
        numbering = labelled_dataset(stored, {"value": (dims, stored.on_grid(self._numbering, -1))})
        return _looked_up(numbering["value"], cells)

    def conditions(self, numbers: IntArray) -> IntArray:
        return np.asarray(numbers // self._numbering[0].size)

    def shown(self, number: int) -> list[Presentation]:
        """How a custom measure's function gets one cell's values, and those of its partners."""
        condition, column, *_ = map(int, np.unravel_index(number, self._numbering.shape))
        part = next(slices(self._stored, [self.measure], [condition]))
        methods = self._stored.manifest.visible[column], *self.measure.partners
        return [part.presentations(self.measure, method)[0] for method in methods]

    def distinct_conditions(self, numbers: IntArray) -> IntArray:
        """An id for each cell's condition. Those that these cells' methods read alike share one."""
        manifest = self._stored.manifest
        conditions, columns, *_ = np.unravel_index(numbers, self._numbering.shape)
        cells = [manifest.methods[manifest.visible[k]].cells for k in np.unique(columns)]
        ids: dict[object, int] = {}
        keys = (tuple(own[k] for own in cells) for k in conditions.tolist())
        return np.array([ids.setdefault(key, len(ids)) for key in keys])

    @cached_property
    def _numbering(self) -> IntArray:
        stored, manifest = self._stored, self._stored.manifest
        sizes = stored.sizes(free_dims(stored, self.measure), {})
        shape = len(manifest), len(manifest.visible), *sizes
        return np.arange(math.prod(shape)).reshape(shape)

    def _selections(self, numbers: IntArray) -> Iterator[tuple[IntArray, Selection]]:
        stored, wanted = self._stored, set(self.conditions(numbers).tolist())
        for part in slices(stored, [self.measure], [k for k in stored.disk_order if k in wanted]):
            for method, selection in part.select(self.measure):
                at: Any = part.conditions, stored.manifest.visible.index(method)
                yield self._numbering[(*at, *part.window.values())], selection


class FrameSource(Source):
    """A measure that `summarise` computed.

    Parameters
    ----------
    values
        Its variable in the summary, over the factors and "method".
    present
        The flat positions of the conditions that have rows.
    selections
        Gives each method's selection, over those conditions.
    """

    def __init__(
        self,
        measure: Measure,
        values: xr.DataArray,
        present: IntArray,
        selections: Callable[[], Iterator[tuple[Any, Selection]]],
        *,
        is_paired: bool,
    ) -> None:
        self.measure, self.is_paired = measure, is_paired
        self._values, self._present, self._select = values.copy(), present, selections

    def numbers(self, cells: xr.DataArray) -> IntArray:
        values = self._values
        numbering = values.copy(data=np.arange(values.size).reshape(values.shape))
        try:
            numbers = _looked_up(numbering, cells)
            own = values.to_numpy().ravel()[numbers]
            if np.array_equal(own, cells.to_numpy().ravel(), equal_nan=True):
                return numbers
        except (KeyError, ValueError):
            pass
        raise InputError(
            f'"{cells.name}" has other values or labels than summarise gave it, so its '
            "replications cannot be found. Change the frame, and summarise that."
        )

    def _selections(self, _: IntArray) -> Iterator[tuple[IntArray, Selection]]:
        for column, (_method, selection) in enumerate(self._select()):
            yield self._present * self._values.sizes["method"] + column, selection


def carrying(
    summary: xr.Dataset, sources: Mapping[str, Source], independent: Iterable[str] = ()
) -> xr.Dataset:
    """A shallow copy whose measures know their sources.

    The `independent` ones have none, but their cells are known to share no random numbers.
    """
    summary = summary.copy()
    for name in sources.keys() & summary.variables.keys():
        summary.variables[name].encoding[_KEY] = sources[name]
    for name in independent:
        summary.variables[name].encoding[_INDEPENDENT] = True
    return summary


def is_independent(summary: xr.Dataset, measure: str) -> bool:
    return _INDEPENDENT in summary.variables[measure].encoding


def source_of(summary: xr.Dataset, measure: str) -> Source | None:
    source: Source | None = summary.variables[measure].encoding.get(_KEY)
    return source


def needed_source(summary: xr.Dataset, measure: str, spec: Spec, *, paired: bool = False) -> Source:
    if (source := source_of(summary, measure)) is None:
        spec.refuse(
            "it needs the replications, which this summary lacks. Ask a run's results for it, or "
            "give what summarise returned."
        )
    if paired and not source.is_paired:
        spec.refuse(
            "to pair the methods, give summarise the column that numbers the data sets, as "
            "replication=."
        )
    return source


def _looked_up(numbering: xr.DataArray, cells: xr.DataArray) -> IntArray:
    # Not `sel`, which would take the levels false and true for a mask.
    chosen = numbering.variable
    for dim in numbering.dims:
        labels = cells[dim].to_numpy()
        if ((at := numbering.indexes[dim].get_indexer(labels.ravel())) < 0).any():
            raise KeyError(dim)
        chosen = chosen.isel({dim: at.reshape(labels.shape)})
    # The labels of `proportions` are one more dimension, along which a number repeats.
    return np.asarray(chosen.set_dims(dict(cells.sizes))).ravel()
