"""Check what a method returns, and gather it into rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import pick
from simstudy.design.cells import Cell
from simstudy.design.settings import as_label
from simstudy.design.steps import Step
from simstudy.store.labels import LabelParser, holds_labels
from simstudy.store.rows import Note, Origin, Rows

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}
_LABELS = {str, np.str_, set, frozenset}


class OutputError(Exception):
    """A method returned something that cannot be stored."""


class Recorder:
    """The outputs of one cell, block by block from `start`. A batch has `batch_size` rows."""

    def __init__(self, cell: Cell, step: Step, start: int, batch_size: int | None) -> None:
        self.cell = cell
        self.nbytes = 0
        self._step = step
        self._start = start
        self._batch_size = batch_size
        self._labels = dict(cell.labels)
        self._sound_shapes: dict[str, tuple[int, ...]] = {}  # Checking takes longer than copying.
        self._parser = LabelParser()
        self._labelled: set[str] = set()
        self._blocks: list[dict[str, Any]] = []
        self._seconds: list[float] = []
        self._notes: list[tuple[int, Note]] = []

    def add(self, value: Any, note: Note | None, seconds: float) -> None:
        outputs = {}
        if note is None or note.error is None:
            try:
                outputs = self._convert(value)
            except (OutputError, OverflowError) as error:
                note = Note("OutputError", str(error), "")
        if note is not None:
            self._notes.append((self._start + len(self._blocks), note))
        self._blocks.append(outputs)
        self._seconds.append(seconds)

    def rows(self, origin: Origin) -> Rows:
        size = self._batch_size or 1
        names = dict.fromkeys(name for outputs in self._blocks for name in outputs)
        return Rows(
            self.cell,
            self._start * size,
            np.repeat(np.array(self._seconds) / size, size),
            {name: self._stack(name) for name in names},
            [(range(block * size, (block + 1) * size), note) for block, note in self._notes],
            origin,
        )

    def _convert(self, value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            value = _as_mapping(value)
        outputs: dict[str, Any] = {}
        for name, each in value.items():
            if type(name) is not str:
                name = _as_name(name)
            if type(each) in _NUMBERS and not self._batch_size and name not in self._step.dims:
                outputs[name] = float(each)
            elif type(each) in _LABELS and not self._batch_size and name not in self._step.dims:
                outputs[name] = self._with_labels(name, each, 0).item()
            else:
                outputs[name] = array = self._array(name, each)
                self.nbytes += array.nbytes
        return outputs

    def _array(self, name: str, value: Any) -> NDArray[Any]:
        is_plain = type(value) is np.ndarray and value.dtype == np.float64
        if is_plain and value.shape == self._sound_shapes.get(name):
            return np.array(value)
        array = self._checked_array(name, value)
        if is_plain and array.dtype == np.float64:
            self._sound_shapes[name] = value.shape
        return array

    def _checked_array(self, name: str, value: Any) -> NDArray[Any]:
        dims = self._step.dims.get(name, ())
        lead = (self._batch_size,) if self._batch_size else ()
        if value is None:
            return np.full((*lead, *(len(self._labels.get(dim, ())) for dim in dims)), np.nan)
        if set(getattr(value, "dims", ())) >= set(dims) > set():  # An xarray.DataArray.
            value = value.transpose(..., *dims)
        if holds_labels(value, rank := len(lead) + len(dims)):
            array = self._with_labels(name, value, rank)
        else:
            array = _as_numbers(name, value)
        shape = array.shape[len(lead) :]
        if array.shape[: len(lead)] != lead:
            raise OutputError(
                f'The output "{name}" has shape {array.shape}. In a study with batches, its first '
                f"axis must hold the batch's {self._batch_size} replications."
            )
        if len(shape) != len(dims) and not (self._step.hidden and len(shape) < len(dims)):
            example = tuple(f"dim{k + 1}" for k in range(len(shape)))
            raise OutputError(
                f'The output "{name}" has shape {shape}, but is declared as '
                f"{f'an array over {dims}' if dims else 'one number'}. If that shape is right, "
                f'declare it: @study.method(dims={{"{name}": {example}}}). If it is a '
                "selection, such as the numbers of some variables, return it as a set."
            )
        own = own_labels(value)[: array.ndim]  # A further axis has become a set.
        for axis in range(-len(shape), 0):
            array = self._aligned(name, array, axis, dims[axis], own[axis] if own else None)
        return array

    def _with_labels(self, name: str, value: Any, rank: int) -> NDArray[Any]:
        before = self._parser.nbytes
        try:
            array = self._parser.array(value, rank)
        except TypeError:
            raise _unfit(name, value) from None
        self.nbytes += self._parser.nbytes - before
        self._labelled.add(name)
        return array

    def _aligned(
        self, name: str, array: NDArray[Any], axis: int, dim: str, own: list[Any] | None
    ) -> NDArray[Any]:
        """An axis in the order of its declared labels, with NaN for any that the value lacks."""
        labels = self._labels.get(dim)
        if own is None:
            if labels is not None and len(labels) != array.shape[axis]:
                raise OutputError(
                    f'The output "{name}" has {array.shape[axis]} values along "{dim}", but coords '
                    f"gives {len(labels)} labels. Labels can be a function of the settings."
                )
            return array
        if labels is None or not set(own) <= set(labels) or len(set(own)) < len(own):
            declared = "none" if labels is None else list(labels)
            raise OutputError(
                f'The output "{name}" has the labels {own!s:.200} along "{dim}", but coords gives '
                f"{declared!s:.200}. List its labels in coords, or return .to_numpy() to go by "
                "position."
            )
        places = {label: k for k, label in enumerate(own)}
        return pick(array, axis, [places.get(label, -1) for label in labels])

    def _stack(self, name: str) -> NDArray[Any]:
        """One array for all blocks, with NaN where one is missing or shorter than the others."""
        blocks = [block.get(name) for block in self._blocks]
        dtype = object if name in self._labelled else float
        shapes = {getattr(block, "shape", ()) for block in blocks if block is not None}
        if shapes == {()}:
            if dtype is object:
                blocks = [np.nan if each is None else _unwrapped(each) for each in blocks]
            return np.array(blocks, dtype=dtype)
        rank = max(map(len, shapes))
        shape = np.max([each for each in shapes if len(each) == rank], axis=0)
        stacked = np.full((len(blocks), *shape), np.nan, dtype)
        for target, block in zip(stacked, blocks, strict=True):
            if block is not None:
                target[tuple(map(slice, np.shape(block)))] = block
        return stacked.reshape(len(blocks) * shape[0], *shape[1:]) if self._batch_size else stacked


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) else value


def _as_mapping(value: Any) -> Mapping[Any, Any]:
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if hasattr(value, "items"):
        return dict(value.items())
    raise OutputError(
        f'A method must return its outputs by name, as in {{"estimate": 0.5}}, '
        f"not {type(value).__name__}."
    )


def own_labels(value: Any) -> list[list[Any] | None]:
    """The labels on each axis of a pandas or xarray value; None where they are mere positions."""
    if hasattr(value, "get_index"):
        axes = [value.get_index(dim) for dim in value.dims]
    else:
        axes = getattr(value, "axes", [])
    return [
        None if type(axis).__name__ == "RangeIndex" else [as_label(each) for each in axis]
        for axis in axes
    ]


def _as_name(name: Any) -> str:
    if not isinstance(name, str):
        raise OutputError(f"The names of outputs must be text, not {name!r}.")
    return str(name)


def _as_numbers(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asanyarray(value)
        if array.dtype.kind in "biufO":
            numbers = array.astype(np.float64)
            return np.asarray(numbers.filled(np.nan) if hasattr(numbers, "filled") else numbers)
    except (TypeError, ValueError):
        pass
    raise _unfit(name, value)


def _unfit(name: str, value: Any) -> OutputError:
    return OutputError(
        f'The output "{name}" is {value!r:.60}. Outputs are real numbers, true or false, labels '
        "(text), sets of labels, or arrays of these."
    )
