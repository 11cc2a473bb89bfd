"""The stored replications that a manifest asks for, as arrays aligned by label."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.arrays import FloatArray, pick
from simstudy.design.cells import Labels
from simstudy.design.settings import Label
from simstudy.errors import InputError
from simstudy.store.columns import (
    Blocks,
    read_failures,
    read_labels,
    read_output,
    read_seconds,
)
from simstudy.store.manifest import Manifest
from simstudy.store.segments import Span
from simstudy.store.store import Store
from simstudy.summary.labels import Vocabulary
from simstudy.summary.lazy_dask import defer_dask
from simstudy.summary.measure import FAILED, SECONDS
from simstudy.summary.rows import StoredRows

# The part of each output dimension to read; all of any that is not named.
Window = Mapping[str, slice]
_BUILT_IN = {SECONDS: read_seconds, FAILED: read_failures}


class Stored(StoredRows):
    """Those rows' outputs, over the conditions and the labels of their dimensions."""

    def __init__(self, manifest: Manifest, store: Store, *, sizing: bool = False) -> None:
        super().__init__(manifest, store, sizing=sizing)
        defer_dask()
        # Built-in measures count labels, while a user's function gets them back as they were.
        self.vocabulary, self.verbatim = Vocabulary(), Vocabulary(verbatim=True)

    @cached_property
    def labels(self) -> dict[str, list[Label]]:
        """For each output dimension, the labels of all conditions together, or else positions."""
        lists: dict[str, dict[tuple[Label, ...], None]] = {}
        for name in self.manifest.visible:
            method = self.manifest.methods[name]
            for labels in dict.fromkeys(cell.labels for cell in method.cells if cell):
                for dim, each in labels:
                    lists.setdefault(dim, {})[each] = None
            labelled = {dim for cell in method.cells if cell for dim, _ in cell.labels}
            for output, dims in method.dims.items():
                shape = self.shapes[name].get(output, [0] * len(dims))
                for dim, length in zip(dims, shape, strict=True):
                    if dim not in labelled:
                        lists.setdefault(dim, {})[tuple(range(length))] = None
        return {dim: _union(list(each)) for dim, each in lists.items()}

    def dims(self, method: str, output: str) -> tuple[str, ...]:
        return self.manifest.methods[method].dims.get(output, ())

    def own_labels(self, method: str, condition: int, dim: str) -> Sequence[Label]:
        """The part of a dimension that a method has in a condition; all, if nothing tells."""
        declared = self.manifest.methods[method]
        cell = declared.cells[condition]
        if cell is not None and dim in (own := dict(cell.labels)):
            return own[dim]
        lengths = [
            span.shapes[output][dims.index(dim)]
            for output, dims in declared.dims.items()
            for span in self.spans(method)[condition]
            if dim in dims and output in span.shapes
        ]
        return range(max(lengths)) if lengths else self.labels[dim]

    def batches(self, count: int) -> range | None:
        """Of that many replications, the first of each whole batch; None without batches."""
        if (size := self.manifest.batch_size or 1) == 1 or count == 1:
            return None
        return range(count % size if self._sizing else 0, count - size + 1, size)

    def sizes(self, dims: Sequence[str], window: Window) -> list[int]:
        return [len(self.labels[dim][window.get(dim, slice(None))]) for dim in dims]

    def read(
        self,
        method: str,
        output: str,
        conditions: Sequence[int],
        replications: range,
        window: Window,
        vocabulary: Vocabulary | None = None,
    ) -> FloatArray:
        """Shape (condition, the output's dimensions, replication), with NaN for what is missing.

        A method that draws nothing has one replication. A label counts as missing, unless there is
        a vocabulary: then every value is read as a label, and stands by its code.
        """
        dims = self.dims(method, output)
        if not self.manifest.methods[method].random:
            replications = range(1)
        shape = len(conditions), *self.sizes(dims, window), len(replications)

        def fill(reader: Callable[[list[Span]], Blocks]) -> FloatArray:
            values = np.full(shape, np.nan)
            rows, spans, origins = self._select(method, conditions, replications)
            for number, first, block in reader(spans):
                start = first - origins[number]
                target = values[rows[number], ..., start : start + len(block)]
                if dims:
                    cell = self.manifest.methods[method].cells[conditions[rows[number]]]
                    self.place(block, target, dims, cell.labels if cell else (), window)
                else:
                    target[:] = block
            return values

        reader = _BUILT_IN.get(output, partial(read_output, output=output))
        numbers = self._retrying(partial(fill, reader))
        if vocabulary is None:
            return numbers
        codes = vocabulary.encode(numbers)
        if self.form([method], output) is None:
            return codes
        reader = partial(
            read_labels, output=output, code=vocabulary.code, known=vocabulary.stored_codes
        )
        return np.fmax(codes, self._retrying(partial(fill, reader)))

    def place(
        self,
        block: FloatArray,
        target: FloatArray,
        dims: Sequence[str],
        labels: Labels,
        window: Window,
    ) -> None:
        """Copy (replication, ...) values to where their labels stand in (..., replication)."""
        own = dict(labels)
        spare = len(dims) + 1 - block.ndim
        if spare < 0:
            raise _mismatch(block.shape[1:], dims)
        block = np.moveaxis(block, 0, -1)
        for axis, dim in enumerate(dims[spare:]):
            everywhere = self.labels[dim]
            if dim in own and len(own[dim]) != block.shape[axis]:
                raise _mismatch(block.shape[:-1], dims)
            part = range(len(everywhere))[window.get(dim, slice(None))]
            if (
                block.shape[axis] == len(everywhere)
                and list(own.get(dim, everywhere)) == everywhere
            ):
                block = block[(*[slice(None)] * axis, slice(part.start, part.stop))]
                continue
            at = {label: k for k, label in enumerate(own.get(dim, range(block.shape[axis])))}
            block = pick(block, axis, [at.get(everywhere[k], -1) for k in part])
        target[...] = block

    def grid_dims(self) -> list[str]:
        return ["condition"] if self.manifest.conditions.explicit else list(self.manifest.factors)

    def on_grid(self, values: Any, fill: Any) -> Any:
        """Spread the first axis, of conditions, over the grid's dimensions."""
        manifest = self.manifest
        if manifest.conditions.explicit:
            return values
        shape = tuple(map(len, manifest.factors.values()))
        spread = np.full((*shape, *values.shape[1:]), fill, dtype=values.dtype)
        spread[tuple(manifest.conditions.positions.T)] = values if shape else values[0]
        return spread

    def _select(
        self, method: str, conditions: Sequence[int], replications: range
    ) -> tuple[list[int], list[Span], list[int]]:
        """The spans to read, each with its row and the replication at which that row starts."""
        rows, spans, origins = [], [], []
        every = self.spans(method)
        counts = self.manifest.replications[list(conditions)].tolist()
        for row, (condition, count) in enumerate(zip(conditions, counts, strict=True)):
            start = self._range(method, count)[0] + replications.start
            stop = start + len(replications)
            for span in every[condition]:
                if span.start < stop and span.stop > start:
                    rows.append(row)
                    spans.append(span.within(start, stop))
                    origins.append(start)
        return rows, spans, origins


def _mismatch(shape: Sequence[int], dims: Sequence[str]) -> InputError:
    estimate = f"is over {tuple(dims)}" if dims else "is one number"
    return InputError(
        f"A measure's truth has shape {tuple(shape)}, but its estimate {estimate}. "
        "Make them agree; the replications are stored."
    )


def _union(lists: Sequence[Sequence[Label]]) -> list[Label]:
    labels = list(dict.fromkeys(label for each in lists for label in each))
    numeric = not any(isinstance(label, str) for label in labels)
    return sorted(labels) if numeric and all(list(e) == sorted(e) for e in lists) else labels
