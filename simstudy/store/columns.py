"""Read what a segment holds beside numeric outputs: labels, times and failures.

As `read_output` does, each gives blocks: a span's number, a first replication, and the values.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from simstudy.store.labels import LabelValue
from simstudy.store.segments import LABEL, Span, read_spans

Blocks = Iterator[tuple[int, int, Any]]


def read_labels(
    spans: Sequence[Span], output: str, code: Callable[[LabelValue], float] | None = None
) -> Blocks:
    """An output's labels, or their codes. NaN stands where a replication has no label."""
    numbers = [k for k, span in enumerate(spans) if output in span.labelled]
    for table, parts in read_spans([spans[k] for k in numbers], [LABEL + output]):
        column = table.column(0).combine_chunks()
        listed = pa.types.is_list(column.type)
        offsets = column.offsets.to_numpy() if listed else range(len(column) + 1)
        texts = (column.values if listed else column).dictionary_encode()
        parsed = json.loads(f"[{','.join(texts.dictionary.to_pylist())}]")
        distinct = [each if isinstance(each, str) else frozenset(each) for each in parsed]
        if code is None:
            lookup = np.array([*distinct, math.nan], dtype=object)
        else:
            lookup = np.array([*map(code, distinct), math.nan])
        values = lookup[texts.indices.fill_null(-1).to_numpy()]
        for number, part in parts:
            count = part.stop - part.start
            block = values[offsets[part.row] : offsets[part.row + count]]
            yield numbers[number], part.start, block.reshape(count, *part.shapes[output])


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


def _failed(table: pa.Table) -> Any:
    return table["error"].is_valid().to_numpy()
