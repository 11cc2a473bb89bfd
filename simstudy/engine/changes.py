"""Stored results whose code or libraries have changed: say why, and test them by replaying."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from simstudy.design.cells import Design
from simstudy.engine.backlog import spread
from simstudy.engine.tasks import Job, Outcome, Piece, Task
from simstudy.store.provenance import RunRecord, unconfirmed
from simstudy.store.rows import Rows
from simstudy.store.segments import Span
from simstudy.store.store import Store, read_notes, read_output

_BLOCKS, _FEWEST_BLOCKS, _SECONDS = 400, 3, 3.0
_ROUNDING = {"rtol": 1e-8, "atol": 1e-11}


class Claim(NamedTuple):
    """A job of today's design, and rows that it might be expected to repeat."""

    job: Job
    spans: list[Span]


def find_superseded(
    jobs: Sequence[Job], store: Store, *, any_overlap: bool
) -> dict[tuple[str, str, str], list[Claim]]:
    """Cells whose latest rows are from other code, by method, new and old fingerprint.

    Cells that have rows of their own too are included only with `any_overlap`.
    """
    numbers = {record.writer: record.number for record in store.records}
    found: dict[tuple[str, str, str], list[Claim]] = {}
    for job in jobs:
        cell = job.cell
        stored = store.index.get((cell.method, cell.settings), {})
        current = store.fingerprints(cell) & stored.keys()
        basis = cell.fingerprint.partition("-")[0]
        older = [each for each in stored if each.startswith(basis) and each not in current]
        if older and (not current or (any_overlap and current == {cell.fingerprint})):
            old = max(older, key=lambda f: max(numbers.get(s.segment.writer, 0) for s in stored[f]))
            if spans := store.spans(cell._replace(fingerprint=old)):
                key = cell.method, cell.fingerprint, old
                found.setdefault(key, []).append(Claim(job, spans))
    return found


def explain(design: Design, store: Store, method: str, old_fingerprint: str) -> str:
    """What differs between today's code for a method and the code behind stored rows."""
    old_code = old_fingerprint.rpartition("-")[0]
    if old_code == design.code(method):
        return "its labels, or a file, array or function among its settings, changed"
    new = design.code_parts(method)
    for record in store.records:
        if (old := record.code.get(f"{method} {old_code}")) is not None:
            names = [name for name in new if name in old and new[name] != old[name]]
            parts = list(dict.fromkeys(name.partition(": ")[2] for name in names))
            return f"{', '.join(parts[:5]) or 'its code'}{', ...' * (len(parts) > 5)} changed"
    return "its code changed"


def find_unconfirmed(
    jobs: Sequence[Job], store: Store, versions: Mapping[str, str]
) -> tuple[list[RunRecord], dict[str, list[Claim]]]:
    """The runs with other library versions whose rows are in use, and those rows by method."""
    doubted = {record.writer: record for record in unconfirmed(store.records, versions)}
    found: dict[str, list[Claim]] = {}
    for job in jobs if doubted else ():
        spans = [s for s in store.spans(job.cell) if s.segment.writer in doubted]
        if spans:
            found.setdefault(job.cell.method, []).append(Claim(job, spans))
    writers = {s.segment.writer for each in found.values() for one in each for s in one.spans}
    return [doubted[writer] for writer in sorted(writers)], found


def find_difference(
    design: Design, stored: Sequence[Claim], execute: Callable[[Task], Outcome]
) -> str | None:
    """Replay a sample of one method's stored replications; describe the first that differs."""
    sample = [stored[k] for k in spread([each.job for each in stored])[:_BLOCKS]]
    size = design.block_size(sample[0].job.cell.method)
    rounds = [list(islice(_successes(each.spans, size), _BLOCKS // len(sample))) for each in sample]
    pieces = [
        Piece(number, (sample[number].job,), blocks[turn], blocks[turn] + 1)
        for turn in range(max(map(len, rounds)))
        for number, blocks in enumerate(rounds)
        if turn < len(blocks)
    ]
    began, compared = time.monotonic(), 0
    while pieces and (compared < _FEWEST_BLOCKS or time.monotonic() - began < _SECONDS):
        outcome = execute(Task(pieces, _SECONDS / 3))
        for rows, cost in zip(outcome.rows, outcome.costs, strict=True):
            job, spans = sample[cost.family]
            if problem := _compare(rows, spans):
                place = design.grid.describe(job.position)
                return f"{problem} in replication {rows.start}{place and f' at {place}'}"
        pieces, compared = outcome.left, compared + len(outcome.rows)
    return None


def _successes(spans: list[Span], size: int) -> Iterator[int]:
    """Stored blocks that did not fail. A failure may have had an outside cause."""
    for span in spans:
        failed = [where for _, where, note in read_notes([span]) if note.error]
        for start in range(span.start, span.stop, size):
            if not any(start in where for where in failed):
                yield start // size


def _compare(rows: Rows, spans: list[Span]) -> str | None:
    if rows.n_failed:
        return f"it now fails ({rows.notes[0][1].message})"
    start, stop = rows.start, rows.start + len(rows.seconds)
    parts = [s.within(start, stop) for s in spans if s.start < stop and s.stop > start]
    for name in dict.fromkeys([*rows.outputs, *parts[0].shapes]):
        blocks = [block for _, _, block in read_output(parts, name)]
        old = np.concatenate(blocks) if blocks else np.full(stop - start, np.nan)
        new = rows.outputs.get(name, np.full(stop - start, np.nan))
        if old.shape != new.shape:  # Stored rows are padded to the longest of their neighbours.
            old, new = old[~np.isnan(old)], new[~np.isnan(new)]
        if old.shape != new.shape or not np.allclose(new, old, equal_nan=True, **_ROUNDING):
            return f'the output "{name}" {"differs" if name in parts[0].shapes else "is new"}'
    return None
