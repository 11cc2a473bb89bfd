"""Every stored replication as one lazy Dataset."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from simstudy.design.steps import RECORDED
from simstudy.summary import truths
from simstudy.summary.binding import recorder_name
from simstudy.summary.coordinates import labelled_dataset
from simstudy.summary.labels import Vocabulary
from simstudy.summary.measure import Measure
from simstudy.summary.stored import Stored

_CHUNK_BYTES = 32 << 20


def lazy_replications(stored: Stored, measures: Mapping[str, Measure]) -> xr.Dataset:
    """The methods' outputs, and the steps and settings that measures take as the truth."""
    manifest, grid = stored.manifest, stored.grid_dims()
    taken = {*grid, *manifest.factors, *stored.labels, "method", "replication"}
    variables: dict[str, tuple[Sequence[str], Any]] = {}
    outputs = dict.fromkeys(o for name in manifest.visible for o in stored.shapes[name])
    for output in outputs:
        source, name = _Source(stored, manifest.visible, output), output
        while name in taken or (name != output and name in outputs):
            name += "_output"
        variables[name] = [*grid, "method", *source.dims, "replication"], source.lazy()
    for measure in measures.values():
        for name in map(str, [*measure.given.values(), measure.where]):
            if name in taken or name in variables:
                continue
            if (step := recorder_name(measure, name)) in manifest.methods:
                source = _Source(stored, [step], RECORDED)
                values = source.lazy().squeeze(len(grid))
                variables[name] = [*grid, *source.dims, "replication"], values
            elif not any(isinstance(each, list) for each in manifest.truths.get(name, [[]])):
                values = truths.from_data(manifest.truths[name])
                values = values if stored.truth_forms[name] else values.astype(float)
                variables[name] = grid, stored.on_grid(values, np.nan)
    replications = np.arange(manifest.replications.max())
    return labelled_dataset(stored, variables).assign_coords(replication=replications)


class _Source:
    """One output over (grid, method, its dimensions, replication), read from disk when sliced.

    Labels are objects: a str or a frozenset, or None for no value.
    """

    def __init__(self, stored: Stored, methods: list[str], output: str) -> None:
        self._stored, self._methods, self._output = stored, methods, output
        self._form = stored.form(methods, output)
        self.dtype = np.dtype(object if self._form else float)
        self._own_dims = {name: stored.dims(name, output) for name in methods}
        self.dims = list(dict.fromkeys(dim for dims in self._own_dims.values() for dim in dims))
        self._conditions = stored.on_grid(np.arange(len(stored.manifest)), -1)
        longest = int(stored.manifest.replications.max())
        self.shape = *self._conditions.shape, len(methods), *stored.sizes(self.dims, {}), longest
        self.ndim = len(self.shape)

    def lazy(self) -> Any:
        # Chunks follow the order of the rows on disk: by method, then condition, then replication.
        n_grid = self._conditions.ndim
        chunks, room = list(self.shape), _CHUNK_BYTES // self.dtype.itemsize
        chunks[n_grid] = 1
        for axis in [*range(self.ndim - 2, n_grid, -1), self.ndim - 1, *reversed(range(n_grid))]:
            chunks[axis] = max(1, min(self.shape[axis], room))
            room //= chunks[axis]
        name = f"simstudy-{secrets.token_hex(8)}"
        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, tuple(chunks), name, fancy=False, meta=meta)

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        """Basic indexing: read the box that holds the selection, then select from it."""
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        chosen = [range(length)[each] for length, each in zip(self.shape, key, strict=True)]
        box, inside = [], []
        for each in chosen:
            ends = [each] if isinstance(each, int) else [*each[:1], *each[-1:]]
            box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
            inside.append(0 if isinstance(each, int) else slice(None, None, each.step))
        values: NDArray[Any] = self._read(box)[tuple(inside)]
        return values

    def _read(self, box: list[slice]) -> NDArray[Any]:
        n_grid = self._conditions.ndim
        conditions = np.asarray(self._conditions[tuple(box[:n_grid])])
        window = dict(zip(self.dims, box[n_grid + 1 : -1], strict=True))
        shape = [each.stop - each.start for each in box]
        values = np.full([conditions.size, *shape[n_grid:]], np.nan)
        present = np.flatnonzero(conditions >= 0)
        wanted, replications = conditions.ravel()[present].tolist(), range(self.shape[-1])[box[-1]]
        vocabulary = Vocabulary(verbatim=True) if self._form else None
        for column, method in enumerate(self._methods[box[n_grid]]):
            if self._output in self._stored.shapes[method] and values.size:
                own = self._stored.read(
                    method, self._output, wanted, replications, window, vocabulary
                )
                named = xr.Variable(["condition", *self._own_dims[method], "replication"], own)
                values[present, column] = named.set_dims(["condition", *self.dims, "replication"])
        if vocabulary and self._form:
            return vocabulary.decode(values.reshape(shape), self._form)
        return values.reshape(shape)
