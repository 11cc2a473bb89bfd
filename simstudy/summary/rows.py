"""Which of a store's rows a manifest shows, and what they hold."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from simstudy.design.digest import digest
from simstudy.store.columns import (
    read_labels,
    read_notes,
    read_output,
)
from simstudy.store.disk import patiently
from simstudy.store.labels import LabelForm, LabelValue, form_of
from simstudy.store.manifest import Manifest
from simstudy.store.rows import Note
from simstudy.store.segments import Span
from simstudy.store.store import Store
from simstudy.summary import truths
from simstudy.version import VERSION

T = TypeVar("T")
_NOTES_AT_ONCE = 2000
# Raise this when the same rows come to give other outputs, so that saved ones are made again.
_EDITION = 4


class StoredRows:
    """The rows of a store that belong to one manifest.

    Parameters
    ----------
    sizing
        Read the pilot that sizes a run, in place of the run's own replications.
    """

    def __init__(self, manifest: Manifest, store: Store, *, sizing: bool = False) -> None:
        self.manifest, self.store, self._sizing = manifest, store, sizing
        self._spans: dict[str, list[list[Span]]] = {}
        self._has_numbers: dict[tuple[str, str], bool] = {}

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
        """As `form`, for each setting that is a truth."""
        return {
            name: form_of(value for each in values for value in truths.from_data(each).flat)
            for name, values in self.manifest.truths.items()
        }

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

    def notes(self, method: str) -> Iterator[tuple[int, range, Note]]:
        """Each error or warning, with its condition and replications."""
        for first in range(0, len(self.manifest), _NOTES_AT_ONCE):

            def gather(first: int = first) -> list[tuple[int, range, Note]]:
                own = enumerate(self.spans(method)[first : first + _NOTES_AT_ONCE], start=first)
                pairs = [(k, span) for k, spans in own for span in spans if span.noted]
                found = read_notes([span for _, span in pairs])
                return [(pairs[number][0], where, note) for number, where, note in found]

            yield from sorted(self._retrying(gather), key=lambda each: (each[0], each[1].start))

    def _holding(self, method: str, output: str) -> list[Span]:
        return [span for spans in self.spans(method) for span in spans if output in span.shapes]

    def _range(self, method: str, count: int) -> tuple[int, int]:
        if not self.manifest.methods[method].random:
            return 0, 1
        return (-count, 0) if self._sizing else (0, count)

    def _retrying(self, job: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return job()
            except FileNotFoundError:  # A running writer has just joined its small segments.
                self.store.scan()
                self._spans.clear()
                raise

        return patiently(attempt, self.store.segments_folder)
