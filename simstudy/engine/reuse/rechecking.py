"""Replay stored replications, and judge whether a difference shows that they are out of date."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from simstudy.design.cells import Cell, Design
from simstudy.design.fingerprint.libraries import library_versions
from simstudy.design.fingerprint.survey import Survey
from simstudy.engine.reuse.comparing import (
    Values,
    differences,
    is_precise,
    largest_differences,
    read_values,
)
from simstudy.engine.reuse.sampling import Claim, StoredBlock
from simstudy.engine.schedule.dispatch import Dispatcher
from simstudy.engine.worker.tasks import Outcome, Piece, Task
from simstudy.store.rows import Rows
from simstudy.store.segments import Span
from simstudy.store.store import Store

_TASK_SECONDS, _TASK_PIECES = 0.25, 200
_SECONDS_BEFORE_SHARING = 10.0  # Replays that go on for longer get all the run's workers.
_FAILURE = "whether it fails"
COPIED_GENERATOR = "0.1.0 drew from a copy of the global generator, which repeated its numbers"
_ELSEWHERE = {"cluster", "scheduler", "client", "shard"}


class Difference(NamedTuple):
    """What a replay has shown. `span` is the block, if it was its results that differed."""

    claim: Claim
    text: str
    span: Span | None = None


@dataclass
class Verdict:
    """What the replays of one method have shown.

    Attributes
    ----------
    differences
        Those that today's code gives every time, on the same kind of CPU.
    other_cpu
        Those from rows that another kind of CPU computed, which prove nothing.
    unsteady, steady
        The outputs that do not repeat themselves, and so cannot be compared; and the others.
    files
        The names of those that the replays read.
    cpus
        For writers of store format 1, which names no CPU: the kind that has repeated their rows.
    too_slow
        The seconds that a block would take, for each claim that was not replayed for that reason.
    process_matters
        Whether a new process gave the stored values where the first did not.
    compared, largest
        The blocks that were replayed; and for each output, its largest distance from them.
    present_cpus
        The kinds of CPU that replayed them.
    not_found
        The message of a replay that failed for want of a file, where the stored one had not.
    """

    n_replayed: int = 0
    differences: list[Difference] = field(default_factory=list)
    other_cpu: list[Difference] = field(default_factory=list)
    unsteady: set[str] = field(default_factory=set)
    steady: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    cpus: dict[str, str] = field(default_factory=dict)
    too_slow: list[float] = field(default_factory=list)
    timed_out: bool = False
    process_matters: bool = False
    compared: list[StoredBlock] = field(default_factory=list)
    largest: dict[str, float] = field(default_factory=dict)
    present_cpus: set[str] = field(default_factory=set)
    not_found: str | None = None


class Rechecker:
    """Replays samples of one method, and gathers its `verdict`.

    With `outputs_only`, a step or a file may have changed, as long as the results have not.
    `unedited` gives the stored cell for each of today's that differs from it only by chance, as
    when the project has moved.
    """

    def __init__(
        self,
        design: Design,
        store: Store,
        dispatcher: Dispatcher,
        method: str,
        *,
        outputs_only: bool = False,
        unedited: Mapping[Cell, Cell] | None = None,
    ) -> None:
        self.verdict, self._outputs_only = Verdict(), outputs_only
        self._design, self._store, self._unedited = design, store, unedited or {}
        self._dispatcher, self._method = dispatcher, method
        self._size = design.program.block_size(method)
        self._lineage = set(design.nodes[method].lineage)
        self._records = {record.writer: record for record in store.records}
        self._cpus = {k: v for record in store.records for k, v in record.cpus.items()}
        self._global_steps: set[str] = set()
        self._looked_for_copies: set[Cell] = set()
        self._survey: Survey | None = None

    def replay(
        self,
        samples: Iterable[StoredBlock],
        *,
        seconds: float | None = None,
        to_the_end: bool = False,
    ) -> None:
        """Replay them all, or for about that long. A difference ends it, unless `to_the_end`."""
        if self.verdict.differences and not to_the_end:
            return
        for batch in self._computed(iter(samples), seconds):
            stored = read_values([sample.span for sample, _ in batch])
            for (sample, rows), old in zip(batch, stored, strict=True):
                self._judge(sample, old, rows)
                if self.verdict.differences and not to_the_end:
                    return

    def _computed(
        self, samples: Iterator[StoredBlock], seconds: float | None
    ) -> Iterator[list[tuple[StoredBlock, Rows]]]:
        waiting: list[StoredBlock] = []
        limit = _SECONDS_BEFORE_SHARING if seconds is None else seconds
        began = time.monotonic()
        while time.monotonic() - began < limit:
            waiting += islice(samples, _TASK_PIECES - len(waiting))
            if not waiting:
                return
            outcome = self._dispatcher.execute(Task(self._pieces(waiting), _TASK_SECONDS))
            yield self._paired(waiting, outcome)
            waiting = [waiting[number] for number in sorted(p.family for p in outcome.left)]
        if seconds is None and (waiting := [*waiting, *samples]):
            # All are awaited first, as judging one may need a worker.
            outcomes = list(self._dispatcher.share_out(self._pieces(waiting)))
            yield from (self._paired(waiting, outcome) for outcome in outcomes)

    def _pieces(self, samples: Sequence[StoredBlock]) -> list[Piece]:
        blocks = [sample.span.start // self._size for sample in samples]
        return [Piece(k, (samples[k].claim.job,), at, at + 1) for k, at in enumerate(blocks)]

    def _paired(
        self, samples: list[StoredBlock], outcome: Outcome
    ) -> list[tuple[StoredBlock, Rows]]:
        self._global_steps |= outcome.global_steps
        families = (cost.family for cost in outcome.costs)
        return [(samples[k], rows) for k, rows in zip(families, outcome.rows, strict=True)]

    def _judge(self, sample: StoredBlock, old: Values, rows: Rows) -> None:
        verdict = self.verdict
        if rows.n_failed and rows.notes[0][1].error == "Timeout":
            verdict.timed_out = True
            return
        self._note(sample, old, rows)
        if not self._outputs_only and (
            cause := _other_file(sample, rows) or self._other_value(sample, rows)
        ):
            verdict.differences.append(self._difference(sample, cause))
            return
        if self._is_unseeded(sample) and self._drew_from_a_copy(sample):
            verdict.differences.append(Difference(sample.claim, COPIED_GENERATOR))
            return
        changed = _changes(old, sample.failed, rows) - verdict.unsteady
        if changed:
            changed = self._persisting(changed, sample, old, rows)
        verdict.steady -= verdict.unsteady
        if not changed:
            writer = sample.span.segment.writer
            if not sample.span.origin.cpu and writer not in self._cpus:
                verdict.cpus[writer] = rows.origin.cpu
            return
        if _FAILURE in changed:
            text = (
                f"it now fails ({rows.notes[0][1].message})" if rows.n_failed else "it now succeeds"
            )
        else:
            name = min(changed)
            text = f'the output "{name}" {"differs" if name in old else "is new"}'
        found = verdict.other_cpu if self._other_cpu(sample, rows) else verdict.differences
        found.append(self._difference(sample, text)._replace(span=sample.span))

    def _note(self, sample: StoredBlock, old: Values, rows: Rows) -> None:
        verdict = self.verdict
        verdict.n_replayed += len(rows.seconds)
        verdict.compared.append(sample)
        verdict.steady |= rows.outputs.keys()
        verdict.files.update(name for name, _ in rows.origin.inputs)
        if rows.origin.cpu:
            verdict.present_cpus.add(rows.origin.cpu)
        for name, distance in largest_differences(old, rows.outputs).items():
            verdict.largest[name] = max(distance, verdict.largest.get(name, 0.0))
        for _, note in rows.notes:
            if note.error == "FileNotFoundError" and not sample.failed:
                verdict.not_found = note.message

    def _persisting(
        self, changed: set[str], sample: StoredBlock, old: Values, rows: Rows
    ) -> set[str]:
        """Those changes that a second replay confirms. The others are noted as unsteady."""
        verdict = self.verdict
        early, unseeded = not sample.span.origin.cpu, self._is_unseeded(sample)
        again = self._afresh(sample).rows[0]
        unsteady = _changes(rows.outputs, bool(rows.n_failed), again)
        survey = self._survey = self._survey or self._design.program.survey(self._method)
        if not survey.reads_clock and not _changes(old, sample.failed, again):
            verdict.process_matters = True
        verdict.unsteady |= unsteady

        # A flag or a rounded time that does not repeat itself may agree twice by chance.
        record = self._records.get(sample.span.segment.writer)
        known = {name for each in self._records.values() for name in each.unrepeatable}
        by_chance = unseeded or (bool(known & self._lineage) and not survey.reads_clock)
        if early and survey.uses_sets and record and record.options.get("workers") == "0":
            verdict.unsteady |= changed  # That process put sets in an order of its own.
        elif by_chance or (survey.reads_clock and not verdict.unsteady):
            doubtful = changed if by_chance else changed - {_FAILURE}
            verdict.unsteady |= {
                name for name in doubtful if not is_precise(rows.outputs.get(name))
            }
        return changed - verdict.unsteady

    def _afresh(self, sample: StoredBlock) -> Outcome:
        task = Task(self._pieces([sample]), 0, as_in_format_1=self._is_unseeded(sample))
        while not (outcome := self._dispatcher.execute_afresh(task)).rows:
            pass  # Its process was killed from outside.
        return outcome

    def _is_unseeded(self, sample: StoredBlock) -> bool:
        """Store format 1 left the global generators unseeded: nothing can repeat their draws."""
        return not sample.span.origin.cpu and bool(self._global_steps & self._lineage)

    def _drew_from_a_copy(self, sample: StoredBlock) -> bool:
        """Whether the cell has an argument that holds the global generator, and draws from it."""
        if sample.claim.job.cell in self._looked_for_copies:
            return False
        self._looked_for_copies.add(sample.claim.job.cell)
        return bool(self._afresh(sample).copying_steps & self._lineage)

    def _other_value(self, sample: StoredBlock, rows: Rows) -> str | None:
        """Whether a step that is computed once gives another value, even if few rows show it."""
        stored, now = dict(sample.span.origin.values), dict(rows.origin.values)
        names = [name for name in now if stored.get(name, now[name]) != now[name]]
        # An edit that was kept, another CPU or another library may change a step harmlessly.
        writer, cell = sample.span.segment.writer, sample.claim.job.cell
        cell = self._unedited.get(cell, cell)
        if not names or self._other_cpu(sample, rows) or not self._store.is_as_stored(cell, writer):
            return None
        record = self._records.get(writer)
        if record is None or record.versions != library_versions(record.versions):
            return None
        again = dict(self._afresh(sample).rows[0].origin.values)
        names = [name for name in names if again.get(name) == now[name]]
        return f'the step "{names[0]}" gives another value' if names else None

    def _other_cpu(self, sample: StoredBlock, rows: Rows) -> bool:
        if cpu := sample.span.origin.cpu or self._cpus.get(sample.span.segment.writer):
            return cpu != rows.origin.cpu
        # Store format 1 tells only the client's system, and whether other machines took part.
        record = self._records.get(sample.span.segment.writer)
        return record is not None and (
            not rows.origin.cpu.startswith(record.platform)
            or bool(_ELSEWHERE & set(record.options))
        )

    def _difference(self, sample: StoredBlock, text: str) -> Difference:
        place = self._design.grid.describe(sample.claim.job.position)
        where = f"in replication {sample.span.start}{place and f' at {place}'}"
        return Difference(sample.claim, f"{text} {where}")


def _changes(old: Values, old_failed: bool, new: Rows) -> set[str]:
    if old_failed != bool(new.n_failed):
        return {_FAILURE}
    return set(differences(old, new.outputs))


def _other_file(sample: StoredBlock, rows: Rows) -> str | None:
    """Whether a file has taken the place of one with the same name, but has other content."""
    stored = dict(sample.span.origin.inputs)
    names = {PurePosixPath(name).name for name in stored.keys() - dict(rows.origin.inputs).keys()}
    for name, digest in rows.origin.inputs:
        if (
            name not in stored
            and PurePosixPath(name).name in names
            and digest not in stored.values()
        ):
            return f"it now reads {name}, with other content,"
    return None
