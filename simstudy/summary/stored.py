"""The stored replications that a manifest asks for, as arrays aligned by label."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from simstudy.arrays import FloatArray, pick
from simstudy.design.cells import Labels
from simstudy.design.digest import digest
from simstudy.design.settings import Label
from simstudy.errors import InputError
from simstudy.store.columns import (
    Blocks,
    read_failures,
    read_labels,
    read_notes,
    read_output,
    read_seconds,
)
from simstudy.store.disk import patiently
from simstudy.store.labels import LabelForm, LabelValue, form_of
from simstudy.store.manifest import Manifest
from simstudy.store.rows import Note
from simstudy.store.segments import Span
from simstudy.store.store import Store
from simstudy.summary import truths
from simstudy.summary.keywords import guarded
from simstudy.summary.labels import Vocabulary
from simstudy.summary.lazy_dask import defer_dask
from simstudy.summary.measure import FAILED, SECONDS
from simstudy.version import VERSION

# The part of each output dimension to read; all of any that is not named.
Window = Mapping[str, slice]
T = TypeVar("T")
_NOTES_AT_ONCE = 2000
# Raise this when the same rows come to give other outputs, so that saved ones are made again.
_EDITION = 4
_BUILT_IN = {SECONDS: read_seconds, FAILED: read_failures}


class Stored:
    """The rows of a store that belong to one manifest.

    Parameters
    ----------
    sizing
        Read the pilot that sizes a run, in place of the run's own replications.
    """

    def __init__(self, manifest: Manifest, store: Store, *, sizing: bool = False) -> None:
        defer_dask()
        self.manifest, self.store, self._sizing = manifest, store, sizing
        self._spans: dict[str, list[list[Span]]] = {}
        self._has_numbers: dict[tuple[str, str], bool] = {}
        # Built-in measures count labels, while a user's function gets them back as they were.
        self.vocabulary, self.verbatim = Vocabulary(), Vocabulary(verbatim=True)

    def spans(self, method: str) -> list[list[Span]]:
        """A method's rows in each condition."""
        if method not in self._spans:
            self._spans[method] = [
                [] if cell is None else self.store.spans(cell, *self._range(method, count))
                for cell, count in zip(
                    self.manifest.methods[method].cells,
                    self.manifest.replications.tolist(),
                    strict=True,
                )
            ]
        return self._spans[method]

    def is_complete(self) -> bool:
        counts = self.manifest.replications.tolist()
        return all(
            cell is None or sum(s.stop - s.start for s in spans) == (count if method.random else 1)
            for name, method in self.manifest.methods.items()
            for cell, spans, count in zip(method.cells, self.spans(name), counts, strict=True)
        )

    @property
    def writers(self) -> set[str]:
        """The runs whose rows are shown."""
        every = (spans for method in self.manifest.methods for spans in self.spans(method))
        return {span.segment.writer for spans in every for span in spans}

    @cached_property
    def state(self) -> str:
        """A digest of all that decides the summary, whichever segments hold the rows."""
        design = replace(self.manifest, file=None, tables={}, figures={}, about={}).to_json()
        return digest(VERSION, _EDITION, design, self.row_counts(), sorted(self.writers))

    def row_counts(self) -> list[int]:
        """A number for each cell that grows whenever it gains rows or is redone."""
        every = [spans for method in self.manifest.methods for spans in self.spans(method)]
        return [
            sum((s.stop - s.start) * (s.segment.generation + 1) for s in spans) for spans in every
        ]

    @cached_property
    def shapes(self) -> dict[str, dict[str, list[int]]]:
        """The largest stored shape of each output of each method."""
        largest: dict[str, dict[str, list[int]]] = {}
        for method in self.manifest.methods:
            own = largest[method] = {}
            distinct = {id(s.shapes): s.shapes for spans in self.spans(method) for s in spans}
            for shapes in distinct.values():
                for output, shape in shapes.items():
                    own[output] = list(map(max, own.get(output) or shape, shape))
        return largest

    @cached_property
    def _forms(self) -> dict[tuple[str, str], set[LabelForm | None]]:
        found: dict[tuple[str, str], set[LabelForm | None]] = {}
        for method in self.manifest.methods:
            for span in (span for spans in self.spans(method) for span in spans):
                for output, form in span.labelled.items():
                    found.setdefault((method, output), set()).add(form)
        return found

    def form(self, methods: Iterable[str], output: str) -> LabelForm | None:
        """What an output's labels are in some methods; None if it has only numbers."""
        forms = {form for name in methods for form in self._forms.get((name, output), ())}
        return "set" if "set" in forms else next(iter(forms), None)

    def has_numbers(self, methods: Iterable[str], output: str) -> bool:
        """Whether any value of an output, in some methods, is a number."""

        def search(method: str) -> bool:
            blocks = read_output(self._holding(method, output), output)
            return any(not np.isnan(block).all() for *_, block in blocks)

        for method in methods:
            if (method, output) not in self._has_numbers:
                self._has_numbers[method, output] = self._retrying(partial(search, method))
            if self._has_numbers[method, output]:
                return True
        return False

    def label_counts(self, method: str, output: str) -> Counter[LabelValue]:
        """How many values of an output are each label, over all conditions."""

        def count() -> Counter[LabelValue]:
            blocks = read_labels(self._holding(method, output), output)
            values = (value for *_, block in blocks for value in block.flat)
            return Counter(value for value in values if not isinstance(value, float))

        return self._retrying(count)

    def n_values(self, method: str, output: str) -> int:
        """How many values the output would have, over all conditions, if none were missing."""
        spans = [span for spans in self.spans(method) for span in spans]
        largest = self.shapes[method][output]
        return sum((s.stop - s.start) * math.prod(s.shapes.get(output, largest)) for s in spans)

    @cached_property
    def truth_forms(self) -> dict[str, LabelForm | None]:
        """The same for each setting that is a truth."""
        return {
            name: form_of(value for each in values for value in truths.from_data(each).flat)
            for name, values in self.manifest.truths.items()
        }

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

    @cached_property
    def disk_order(self) -> list[int]:
        """The conditions in the order of their rows, which is the order in which a run took them.

        Rows are decoded in groups. Conditions that are read together should share those, or each
        group is decoded many times over.
        """
        methods = [name for name in self.manifest.visible if self.manifest.methods[name].random]
        every = [self.spans(name) for name in methods]

        def first_row(condition: int) -> tuple[str, int]:
            for spans in every:
                if own := spans[condition]:
                    return own[0].segment.path.name, own[0].row
            return "", 0

        return sorted(range(len(self.manifest)), key=first_row)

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
        reader = partial(read_labels, output=output, code=vocabulary.code)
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

    def notes(self, method: str) -> Iterator[tuple[int, range, Note]]:
        """Each error or warning, with its condition and replications."""
        for first in range(0, len(self.manifest), _NOTES_AT_ONCE):

            def gather(first: int = first) -> list[tuple[int, range, Note]]:
                own = enumerate(self.spans(method)[first : first + _NOTES_AT_ONCE], start=first)
                pairs = [(k, span) for k, spans in own for span in spans if span.noted]
                found = read_notes([span for _, span in pairs])
                return [(pairs[number][0], where, note) for number, where, note in found]

            yield from sorted(self._retrying(gather), key=lambda each: (each[0], each[1].start))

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

    def dataset(self, variables: Mapping[str, tuple[Any, ...]]) -> xr.Dataset:
        """Variables with the labels of the grid, the methods and the outputs."""
        manifest = self.manifest
        coords: dict[str, Any] = {k: _coordinate(labels) for k, labels in manifest.factors.items()}
        if manifest.conditions.explicit:
            columns = zip(coords.items(), manifest.conditions.positions.T, strict=True)
            coords = {name: ("condition", labels[at]) for (name, labels), at in columns}
            for name in manifest.factors if manifest.conditions.layout.attrs() else ():
                # Chance decides which level comes first in a sample, so keep the user's order.
                if (listed := _coordinate(manifest.factors[name])).dtype.kind == "U":
                    coords[name] += ({"levels": json.dumps(listed.tolist())},)
            coords["condition"] = np.arange(len(manifest))
        coords["method"] = manifest.visible
        used = {dim for dims, *_ in variables.values() for dim in dims}
        coords |= {dim: _coordinate(labels) for dim, labels in self.labels.items() if dim in used}
        factors = json.dumps(list(manifest.factors))
        attrs = {"study": manifest.name, "seed": str(manifest.seed), "factors": factors}
        attrs |= manifest.conditions.layout.attrs()
        return guarded(xr.Dataset(dict(variables), coords, attrs))

    def _holding(self, method: str, output: str) -> list[Span]:
        return [span for spans in self.spans(method) for span in spans if output in span.shapes]

    def _range(self, method: str, count: int) -> tuple[int, int]:
        if not self.manifest.methods[method].random:
            return 0, 1
        return (-count, 0) if self._sizing else (0, count)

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

    def _retrying(self, job: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return job()
            except FileNotFoundError:  # A running writer has just joined its small segments.
                self.store.scan()
                self._spans.clear()
                raise

        return patiently(attempt, self.store.segments_folder)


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


def _coordinate(labels: Sequence[Label]) -> Any:
    """Labels of one type; if they mix numbers, text or truth values, text."""
    kinds = {float if type(label) is int else type(label) for label in labels}
    return np.array(list(map(str, labels)) if len(kinds) > 1 else labels)
