"""One Parquet segment: rows of one method, with an index of them in the footer."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.atomic import replacing
from simstudy.design.digest import bytes_digest
from simstudy.errors import InputError
from simstudy.store.disk import is_intact
from simstudy.store.labels import LabelForm, form_of, in_order, numbers_in
from simstudy.store.rows import Note, Origin, Rows
from simstudy.store.version import FORMAT, check_format

OUTPUT, LABEL = "output.", "label."
NOTE_COLUMNS = Note._fields
_INDEX_KEY = "simstudy"
_ROW_GROUP_BYTES = 4 << 20
_NO_LABELS: Mapping[str, LabelForm] = {}


@dataclass(frozen=True, eq=False)
class Segment:
    path: Path
    method: str
    writer: str
    generation: int


class Span(NamedTuple):
    """Replications `start` to `stop` of one cell, stored from `row` of a segment on.

    Attributes
    ----------
    noted
        Whether any of them may have an error or a warning.
    seconds
        The method's mean run time.
    labelled
        The outputs that have labels in any of them.
    """

    segment: Segment
    row: int
    start: int
    stop: int
    shapes: Mapping[str, Sequence[int]]
    noted: bool
    seconds: float
    origin: Origin
    labelled: Mapping[str, LabelForm]

    def within(self, start: int, stop: int) -> "Span":
        """The part that lies in a range, which it must overlap."""
        if start <= self.start and self.stop <= stop:
            return self
        start, stop = max(start, self.start), min(stop, self.stop)
        return Span(self.segment, self.row + start - self.start, start, stop, *self[4:])


def write_segment(folder: Path, writer: str, generation: int, batch: Sequence[Rows]) -> Path:
    """Write rows of one method as a new segment."""
    counts = [len(rows.seconds) for rows in batch]
    method = batch[0].cell.method
    settings = [rows.cell.settings for rows in batch]
    fingerprints = [rows.cell.fingerprint for rows in batch]
    owner = np.repeat(np.arange(len(batch), dtype=np.int32), counts)
    first_rows = np.cumsum([0, *counts])
    shifts = np.array([rows.start for rows in batch]) - first_rows[:-1]
    labels = {
        "method": _coded([method] * len(batch), owner),
        "settings": _coded(settings, owner),
        "fingerprint": _coded(fingerprints, owner),
        "generation": np.full(len(owner), generation, dtype=np.int32),
        **_note_columns(batch, shifts.tolist(), len(owner)),
    }
    numbers = {
        "replication": np.arange(len(owner)) + shifts[owner],
        "seconds": np.concatenate([rows.seconds for rows in batch]).astype(np.float32),
    }
    labelled = [_labelled(rows) for rows in batch]
    for name in dict.fromkeys(name for rows in batch for name in rows.outputs):
        blocks = [rows.outputs.get(name) for rows in batch]
        numbers[OUTPUT + name] = _output_column(blocks, counts, _numbers)
        if any(name in each for each in labelled):
            labels[LABEL + name] = _output_column(blocks, counts, _label_texts)
    table = pa.table(labels | numbers)
    index = {
        "format": FORMAT,
        "method": method,
        "writer": writer,
        "generation": generation,
        "settings": settings,
        "fingerprint": fingerprints,
        "start": [rows.start for rows in batch],
        "count": counts,
        "shapes": [{k: v.shape[1:] for k, v in rows.outputs.items()} for rows in batch],
        "noted": [bool(rows.notes) for rows in batch],
        "seconds": (np.add.reduceat(numbers["seconds"], first_rows[:-1]) / counts).tolist(),
        "origin": [rows.origin for rows in batch],
        "labelled": labelled,
    }
    return _publish(folder, table, index)


def join_segments(paths: Sequence[Path]) -> Path:
    """Write the rows of one writer's segments, all of one method, as a single new segment."""
    tables, indexes = [], []
    for path in paths:
        with _opened(path) as file:
            tables.append(file.read(use_threads=False))
            indexes.append(json.loads(file.metadata.metadata[_INDEX_KEY.encode()]))
    index = {
        key: [x for each in indexes for x in each[key]] if isinstance(value, list) else value
        for key, value in indexes[0].items()
    }
    table = pa.concat_tables(tables, promote_options="default").replace_schema_metadata()
    return _publish(paths[0].parent, table, index)


def read_index(path: Path) -> Iterator[tuple[str, str, Span]]:
    """The settings and fingerprint of each span in a segment."""
    index = json.loads(pq.read_metadata(path).metadata[_INDEX_KEY.encode()])
    check_format(index["format"], path)
    segment = Segment(path, index["method"], index["writer"], index["generation"])
    columns = ("settings", "fingerprint", "start", "count", "shapes", "noted", "seconds")
    origins = [
        Origin(sys.intern(cpu), tuple(map(tuple, inputs)), cost, tuple(map(tuple, values)))
        for cpu, inputs, cost, values in index.get("origin", [Origin()] * len(index["start"]))
    ]
    labelled = index.get("labelled", [{}] * len(origins))
    row = 0
    previous: Any = None
    for settings, fingerprint, start, count, shapes, noted, seconds, origin, forms in zip(
        *(index[name] for name in columns), origins, labelled, strict=True
    ):
        previous = previous if shapes == previous else shapes  # One shared copy saves memory.
        forms = forms or _NO_LABELS
        span = Span(segment, row, start, start + count, previous, noted, seconds, origin, forms)
        yield settings, fingerprint, span
        row += count


def read_spans(
    spans: Sequence[Span], columns: Sequence[str]
) -> Iterator[tuple[pa.Table, list[tuple[int, Span]]]]:
    """Read a row group at a time: its table, and the numbers and parts of the spans in it.

    The `row` of each part counts from the start of the table.
    """
    by_segment: dict[Segment, list[int]] = {}
    for number, span in enumerate(spans):
        by_segment.setdefault(span.segment, []).append(number)
    for segment, numbers in by_segment.items():
        texts = [name for name in columns if name in NOTE_COLUMNS or name.startswith(LABEL)]
        with _opened(segment.path, texts) as file:
            size = file.metadata.row_group(0).num_rows
            groups: dict[int, list[tuple[int, Span]]] = {}
            for number in numbers:
                span = spans[number]
                row, start = span.row, span.start
                while start < span.stop:
                    group, offset = divmod(row, size)
                    stop = min(span.stop, start + size - offset)
                    part = Span(segment, offset, start, stop, *span[4:])
                    groups.setdefault(group, []).append((number, part))
                    row, start = row + stop - start, stop
            for group, parts in groups.items():
                yield file.read_row_group(group, columns=columns, use_threads=False), parts


@contextmanager
def _opened(path: Path, texts: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
    try:
        metadata = pq.read_metadata(path)
        # Texts are quickest to read as they are stored, in a dictionary. Lists of them cannot be.
        coded = [column.path for column in metadata.schema if column.path in texts]
        with pq.ParquetFile(
            path, metadata=metadata, page_checksum_verification=True, read_dictionary=coded
        ) as file:
            yield file
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, pa.ArrowInvalid) as error:
        if is_intact(path):
            raise OSError(getattr(error, "errno", None), str(error), str(path)) from error
        raise InputError(
            f"The segment {path} is damaged. Run the study again: that sets the segment aside, "
            "and recomputes what it held."
        ) from error


def _publish(folder: Path, table: pa.Table, index: dict[str, Any]) -> Path:
    # Only texts and the generation repeat themselves enough for a dictionary.
    coded = [
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        for field in table.schema
        if field.name not in ("replication", "seconds") and not field.name.startswith(OUTPUT)
    ]
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(
        buffer,
        table.schema,
        use_dictionary=coded,
        column_encoding={"replication": "DELTA_BINARY_PACKED"},
        write_statistics=False,
        write_page_checksum=True,
        store_schema=False,
    ) as file:
        rows_in_group = max(1, _ROW_GROUP_BYTES * len(table) // table.nbytes)
        file.write_table(table, row_group_size=rows_in_group)
        file.add_key_value_metadata({_INDEX_KEY: json.dumps(index, separators=(",", ":"))})
    content = memoryview(buffer.getvalue())
    path = folder / f"{index['writer']}-{bytes_digest(content)}.parquet"
    with replacing(path, durable=True) as partial:
        partial.write_bytes(content)
    return path


def _coded(texts: Sequence[str | None], owner: Any) -> pa.Array:
    return pa.array(texts, pa.string()).dictionary_encode().take(owner)


def _note_columns(batch: Sequence[Rows], shifts: list[int], n_rows: int) -> dict[str, pa.Array]:
    numbers = {Note(): 0}
    owner = np.zeros(n_rows, dtype=np.int32)
    for rows, shift in zip(batch, shifts, strict=True):
        for where, note in rows.notes:
            owner[where.start - shift : where.stop - shift] = numbers.setdefault(note, len(numbers))
    statuses = ["failed" if n.error else "warned" if n.warning else "ok" for n in numbers]
    texts = {"status": statuses} | dict(zip(NOTE_COLUMNS, zip(*numbers, strict=True), strict=True))
    return {name: _coded(each, owner) for name, each in texts.items()}


def _labelled(rows: Rows) -> dict[str, LabelForm]:
    forms = {k: form_of(v.flat) for k, v in rows.outputs.items() if v.dtype == object}
    return {name: form for name, form in forms.items() if form}


def _output_column(
    blocks: list[Any], counts: list[int], encode: Callable[[list[Any]], pa.Array]
) -> pa.Array:
    """One value a row; or for an array output, lists of them with the last dimension fastest."""
    if all(block is None or block.ndim == 1 for block in blocks):
        return encode(
            [np.full(n, np.nan) if b is None else b for b, n in zip(blocks, counts, strict=True)]
        )
    widths = [0 if block is None else block.size // len(block) for block in blocks]
    offsets = np.concatenate([[0], np.cumsum(np.repeat(widths, counts))])
    values = encode([block.ravel() for block in blocks if block is not None])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def _numbers(blocks: list[Any]) -> pa.Array:
    return pa.array(np.concatenate([numbers_in(block) for block in blocks]))


def _label_texts(blocks: list[Any]) -> pa.Array:
    """JSON, which tells a label from a set of them; and null for a number or no value."""
    values = np.concatenate(blocks).tolist()
    texts = {
        each: json.dumps(each, default=in_order, ensure_ascii=False, separators=(",", ":"))
        for each in set(values)
        if not isinstance(each, float)
    }
    return pa.array(list(map(texts.get, values)), pa.string())
