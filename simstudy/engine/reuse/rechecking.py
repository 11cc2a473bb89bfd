"""Replay stored replications, and judge whether a difference shows that they are out of date."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from simstudy.design.cells import Design
from simstudy.design.fingerprint.survey import Survey
from simstudy.engine.reuse.comparing import Values, differences, is_precise, read_values
from simstudy.engine.reuse.sampling import Claim, Sample
from simstudy.engine.schedule.dispatch import Dispatcher
from simstudy.engine.worker.tasks import Outcome, Piece, Task
from simstudy.store.rows import Rows
from simstudy.store.store import Store

_TASK_SECONDS, _TASK_PIECES = 0.25, 200
_SECONDS_BEFORE_SHARING = 10.0  # Replays that go on for longer get all the run's workers.
_FAILURE = "whether it fails"
_ELSEWHERE = {"cluster", "scheduler", "client", "shard"}


class Difference(NamedTuple):
    claim: Claim
    text: str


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
    process_matters
        Whether a new process gave the stored values where the first did not.
    """

    n_replayed: int = 0
    differences: list[Difference] = field(default_factory=list)
    other_cpu: list[Difference] = field(default_factory=list)
    unsteady: set[str] = field(default_factory=set)
    steady: set[str] = field(default_factory=set)
    timed_out: bool = False
    process_matters: bool = False


class Rechecker:
    """Replays samples of one method, and gathers its `verdict`."""

    def __init__(self, design: Design, store: Store, dispatcher: Dispatcher, method: str) -> None:
        self.verdict = Verdict()
        self._design, self._store, self._dispatcher, self._method = (
            design,
            store,
            dispatcher,
            method,
        )
        self._size = design.program.block_size(method)
        self._lineage = set(design.nodes[method].lineage)
        self._records = {record.writer: record for record in store.records}
        self._global_steps: set[str] = set()
        self._survey: Survey | None = None

    def replay(
        self, samples: Iterable[Sample], *, seconds: float | None = None, to_the_end: bool = False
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
        self, samples: Iterator[Sample], seconds: float | None
    ) -> Iterator[list[tuple[Sample, Rows]]]:
        waiting: list[Sample] = []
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

    def _pieces(self, samples: Sequence[Sample]) -> list[Piece]:
        blocks = [sample.span.start // self._size for sample in samples]
        return [Piece(k, (samples[k].claim.job,), at, at + 1) for k, at in enumerate(blocks)]

    def _paired(self, samples: list[Sample], outcome: Outcome) -> list[tuple[Sample, Rows]]:
        self._global_steps |= outcome.global_steps
        families = (cost.family for cost in outcome.costs)
        return [(samples[k], rows) for k, rows in zip(families, outcome.rows, strict=True)]

    def _judge(self, sample: Sample, old: Values, rows: Rows) -> None:
        verdict = self.verdict
        if rows.n_failed and rows.notes[0][1].error == "Timeout":
            verdict.timed_out = True
            return
        verdict.n_replayed += len(rows.seconds)
        verdict.steady |= rows.outputs.keys()
        if other_file := _other_file(sample, rows):
            verdict.differences.append(self._difference(sample, other_file))
            return
        changed = _changes(old, sample.failed, rows) - verdict.unsteady
        if changed:
            changed = self._persisting(changed, sample, old, rows)
        verdict.steady -= verdict.unsteady
        if not changed:
            return
        if _FAILURE in changed:
            text = (
                f"it now fails ({rows.notes[0][1].message})" if rows.n_failed else "it now succeeds"
            )
        else:
            name = min(changed)
            text = f'the output "{name}" {"differs" if name in old else "is new"}'
        found = verdict.other_cpu if self._other_cpu(sample, rows) else verdict.differences
        found.append(self._difference(sample, text))

    def _persisting(self, changed: set[str], sample: Sample, old: Values, rows: Rows) -> set[str]:
        """Those changes that a second replay confirms. The others are noted as unsteady."""
        verdict = self.verdict
        # Store format 1 left the global generators unseeded: nothing can repeat their draws.
        early = not sample.span.origin.cpu
        unseeded = early and bool(self._global_steps & self._lineage)
        task = Task(self._pieces([sample]), _TASK_SECONDS, salt=b"other" if unseeded else b"")
        while not (outcome := self._dispatcher.execute_afresh(task)).rows:
            pass  # Its process was killed from outside.
        again = outcome.rows[0]
        unsteady = _changes(rows.outputs, bool(rows.n_failed), again)
        if unseeded and self._is_one_value_repeated(sample.claim, unsteady):
            text = "all its stored replications are the same, as a generator was copied"
            verdict.differences.append(Difference(sample.claim, text))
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

    def _is_one_value_repeated(self, claim: Claim, outputs: set[str]) -> bool:
        first = claim.spans[0].start
        spans = [span.within(first, first + 10) for span in claim.spans if span.start < first + 10]
        stored = read_values(spans)
        for name in outputs:
            values = [row for each in stored for row in each.get(name, ())]
            repeated = len(values) > 2 and all(np.array_equal(each, values[0]) for each in values)
            if repeated and is_precise(np.atleast_1d(values[0])):
                return True
        return False

    def _other_cpu(self, sample: Sample, rows: Rows) -> bool:
        if cpu := sample.span.origin.cpu:
            return cpu != rows.origin.cpu
        # Store format 1 tells only the client's system, and whether other machines took part.
        record = self._records.get(sample.span.segment.writer)
        return record is not None and (
            not rows.origin.cpu.startswith(record.platform)
            or bool(_ELSEWHERE & set(record.options))
        )

    def _difference(self, sample: Sample, text: str) -> Difference:
        place = self._design.grid.describe(sample.claim.job.position)
        where = f"in replication {sample.span.start}{place and f' at {place}'}"
        return Difference(sample.claim, f"{text} {where}")


def _changes(old: Values, old_failed: bool, new: Rows) -> set[str]:
    if old_failed != bool(new.n_failed):
        return {_FAILURE}
    return set(differences(old, new.outputs))


def _other_file(sample: Sample, rows: Rows) -> str | None:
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
