"""Read the columns of spans: outputs, labels, times, failures and notes.

All but the notes come as blocks: a span's number, a first replication, and the values from there.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from simstudy.store.labels import LabelValue
from simstudy.store.rows import Note
from simstudy.store.segments import LABEL, NOTE_COLUMNS, OUTPUT, Span, read_spans

Blocks = Iterator[tuple[int, int, Any]]


def read_output(spans: Sequence[Span], output: str) -> Blocks:
    """An output's numbers."""
    numbers = [k for k, span in enumerate(spans) if output in span.shapes]
    return _read(spans, numbers, OUTPUT, output, lambda flat: flat.to_numpy(zero_copy_only=False))


def read_labels(
    spans: Sequence[Span],
    output: str,
    code: Callable[[LabelValue], float] | None = None,
    known: dict[str, Any] | None = None,
) -> Blocks:
    """An output's labels, or their codes. NaN stands where a replication has no label.

    `known` keeps those by their stored texts, so that a later call need not parse them again.
    """
    found = {} if known is None else known

    def decode(flat: pa.Array) -> Any:
        coded = flat.dictionary_encode()
        texts = coded.dictionary.to_numpy(zero_copy_only=False).tolist()
        new = [text for text in texts if text not in found]
        for text, parsed in zip(new, json.loads(f"[{','.join(new)}]"), strict=True):
            label = parsed if isinstance(parsed, str) else frozenset(parsed)
            found[text] = label if code is None else code(label)
        lookup = np.array([*map(found.get, texts), math.nan], object if code is None else float)
        return lookup[coded.indices.fill_null(-1).to_numpy()]

    numbers = [k for k, span in enumerate(spans) if output in span.labelled]
    return _read(spans, numbers, LABEL, output, decode)


def read_seconds(spans: Sequence[Span]) -> Blocks:
    """The method's own time, or NaN where it failed."""
    for table, parts in read_spans(spans, ["seconds", "error"]):
        seconds = np.where(_failed(table), np.nan, table["seconds"].to_numpy())
        for number, part in parts:
            yield number, part.start, seconds[part.row : part.row + part.stop - part.start]


def read_failures(spans: Sequence[Span]) -> Blocks:
    """Whether each replication failed."""
    numbers = []
    for number, span in enumerate(spans):
        if span.noted:
            numbers.append(number)
        else:
            yield number, span.start, np.zeros(span.stop - span.start)
    for table, parts in read_spans([spans[k] for k in numbers], ["error"]):
        failed = _failed(table)
        for number, part in parts:
            yield numbers[number], part.start, failed[part.row : part.row + part.stop - part.start]


def read_notes(spans: Sequence[Span]) -> Iterator[tuple[int, range, Note]]:
    """Each error or warning: its span's number, and the consecutive replications that have it."""
    numbers = [k for k, span in enumerate(spans) if span.noted]
    for table, parts in read_spans([spans[k] for k in numbers], NOTE_COLUMNS):
        columns = [column.combine_chunks() for column in table.columns]
        codes = np.column_stack([column.indices.fill_null(-1).to_numpy() for column in columns])
        texts = [[*column.dictionary.to_pylist(), None] for column in columns]
        for number, part in parts:
            rows = codes[part.row : part.row + part.stop - part.start]
            edges = [0, *(np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1).tolist()]
            for a, b, code in zip(
                edges, [*edges[1:], len(rows)], rows[edges].tolist(), strict=True
            ):
                if max(code) >= 0:
                    note = Note(*(each[k] for each, k in zip(texts, code, strict=True)))
                    yield numbers[number], range(part.start + a, part.start + b), note


def _read(
    spans: Sequence[Span],
    numbers: list[int],
    prefix: str,
    output: str,
    decode: Callable[[pa.Array], Any],
) -> Blocks:
    """One of an output's columns in the spans with those numbers. An array is stored as a list."""
    for table, parts in read_spans([spans[k] for k in numbers], [prefix + output]):
        column = table.column(0).combine_chunks()
        is_list = pa.types.is_list(column.type)
        offsets = column.offsets.to_numpy() if is_list else range(len(column) + 1)
        values = decode(column.values if is_list else column)
        for number, part in parts:
            count = part.stop - part.start
            block = values[offsets[part.row] : offsets[part.row + count]]
            yield numbers[number], part.start, block.reshape(count, *part.shapes[output])


def _failed(table: pa.Table) -> Any:
    return table["error"].is_valid().to_numpy()
