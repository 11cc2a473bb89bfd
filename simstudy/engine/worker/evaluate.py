"""Run a task: call the study's functions in order, block by block."""

import os
import platform
from collections.abc import Callable, Iterable, MutableSequence
from contextlib import suppress
from time import perf_counter
from typing import Any

from simstudy import cpu
from simstudy.design.cells import Job
from simstudy.design.foreign import ForeignError, Held
from simstudy.design.program import Program
from simstudy.engine.worker.calls import (
    BLOCK,
    IDLE,
    MARKS,
    ONCE,
    PIECE,
    REPEAT,
    Call,
    Caller,
    Result,
    failed,
    likeness,
)
from simstudy.engine.worker.draws import DrawChecker
from simstudy.engine.worker.lineages import Lineage, Planner
from simstudy.engine.worker.recorder import Recorder
from simstudy.engine.worker.tasks import TASK_BYTES, WORTH_SPLITTING, Cost, Outcome, Piece, Task
from simstudy.store.rows import Origin

_TOO_SLOW_TO_REPEAT = 10.0  # Seconds, in which a whole cluster would wait for a mere warning.
_REPEATED_JUST_ONCE = 0.05  # A step that is slower is not repeated for every job of its task.
# Parking the global generators pays for calls as quick as this, and for this many blocks.
_QUICK_CALL_SECONDS, _BLOCKS_WORTH_PARKING = 2e-3, 4

Invoke = Callable[[Call, int, list[Result]], Result]


class Evaluator:
    """Runs the tasks of one program in one thread."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._marks: MutableSequence[int] = [IDLE] * len(MARKS)
        survey = program.survey()
        self._caller = Caller(program, survey.files, self._marks)
        self._checker = DrawChecker(program, survey, self._caller)
        self._cpu = cpu.kind_of_cpu(self._caller.threads.info())
        self._planner = Planner(program, self._invoke_once)
        self._on_trial: frozenset[str] = frozenset()
        self._unrepeatable: set[str] = set()

    def note_calls_in(self, marks: MutableSequence[int]) -> None:
        """Keep the marks where another process can see them."""
        self._marks = self._caller.marks = marks

    def run(self, task: Task) -> Outcome:
        outcome, caller = Outcome(), self._caller
        self._unrepeatable = outcome.unrepeatable
        self._on_trial = self._checker.on_trial = task.on_trial
        caller.generators.salt = b"format 1" if task.as_in_format_1 else b""
        self._checker.as_in_format_1 = task.as_in_format_1
        began, room = perf_counter(), TASK_BYTES
        with caller.ready():
            for number, piece in enumerate(task.pieces):
                if number and (perf_counter() > began + task.seconds or room < 0):
                    outcome.left += task.pieces[number:]
                    break
                self._marks[PIECE] = number
                room -= self._run_piece(piece, began + task.seconds, room, outcome)
        outcome.global_steps = self._checker.global_steps.copy()
        outcome.seeded_steps = self._checker.seeded_steps.copy()
        outcome.partly_seeded_steps = self._checker.partly_seeded_steps.copy()
        outcome.copying_steps = self._checker.copying_steps.copy()
        outcome.scratch = caller.files.read_back()
        outcome.process = f"{platform.node()} {os.getpid()}"
        outcome.written = caller.files.newly_written()
        outcome.seconds = perf_counter() - began
        return outcome

    def values(self, jobs: tuple[Job, ...], block: int) -> dict[str, Any]:
        """Each step's value in one block, for jobs of one condition."""
        with self._caller.ready():
            _, lineages, results = self._one_block(jobs, block)
        values = {}
        for job, lineage in zip(jobs, lineages, strict=True):
            for name in self.program.nodes[job.cell.method].lineage:
                if (kept := lineage.kept.get(name)) is None:
                    values[name] = _in_python(results[lineage.places[name]][0])
                elif kept.copier and isinstance(kept.copier.master, Held):
                    values[name] = _in_python(kept.copier.master)
                else:
                    values[name] = kept.result()[0]
        return values

    def save_call(self, job: Job, block: int, name: str, stem: str) -> str:
        """Save a call of another language for a user to make by hand, and say how."""
        with self._caller.ready():
            calls, (lineage,), results = self._one_block((job,), block)
            if name in lineage.places:
                call = calls[lineage.places[name]]
            else:
                call, block = self._planner.call_once(job, name, lineage), 0
            assert call.bound is not None
            return call.bound.save(*self._caller.foreign_arguments(call, block, results), stem)

    def _one_block(
        self, jobs: tuple[Job, ...], block: int
    ) -> tuple[list[Call], list[Lineage], list[Result]]:
        calls, lineages = self._planner.plan(jobs)
        results: list[Result] = []
        for call in calls:
            self._caller.generators.seed_all()
            results.append(self._caller.invoke(call, block, results))
        return calls, lineages, results

    def _run_piece(self, piece: Piece, deadline: float, room: int, outcome: Outcome) -> int:
        """Run as much as time and room allow, and return the bytes that it gave."""
        generators = self._caller.generators
        self._marks[BLOCK] = piece.start
        generators.seed_all()
        calls, lineages = self._planner.plan(piece.jobs, piece.known_failures)
        if not piece.n_blocks:
            return 0

        first = self._first_block(piece, calls, lineages, deadline)
        # The calls are in the order of the jobs, so those that are done are the first few.
        lineages = [each for each in lineages if _is_done(each, len(first))]
        if len(lineages) < len(piece.jobs):
            piece, rest = piece.split_first_block(len(lineages))
            outcome.left += rest
        while True:
            began = perf_counter()
            recorders = [self._recorder(job, piece.start) for job in piece.jobs]
            stop, last = self._record(piece, calls, lineages, recorders, first, deadline, room)
            # If a parked generator was drawn from after all, that is now known. So start again.
            if generators.unpark():
                break
        if stop < piece.stop:
            outcome.left.append(piece.between(stop, piece.stop))

        rows = [
            recorder.rows(self._origin(lineage, calls, last))
            for recorder, lineage in zip(recorders, lineages, strict=True)
        ]
        outcome.rows += rows
        done, nbytes = piece.between(piece.start, stop), sum(each.nbytes for each in rows)
        # The first block may have compiled or been examined, so the later ones say more.
        if done.n_blocks > 1:
            seconds = (perf_counter() - began) / (done.n_blocks - 1)
        elif calls:
            seconds = perf_counter() - began + _seconds(first)
        else:
            seconds = perf_counter() - began + max(each.origin.cost for each in rows)
        n_units, shared = done.n_units, _shared_seconds(calls, last)
        outcome.costs.append(
            Cost(piece.family, n_units, seconds / len(rows), nbytes / n_units, shared)
        )
        return nbytes

    def _first_block(
        self, piece: Piece, calls: list[Call], lineages: list[Lineage], deadline: float
    ) -> list[Result]:
        """Its calls, under watch. Slow methods that share data may stop at the end of any job."""
        checker = self._checker
        invoke = self._invoker(
            checked=any(map(checker.is_new, calls)) or checker.has_generators(calls)
        )
        results: list[Result] = []
        for lineage in lineages:
            may_stop = results and perf_counter() > deadline and not piece.known_failures
            if may_stop and _seconds(results) > WORTH_SPLITTING * _shared_seconds(calls, results):
                break
            while not _is_done(lineage, len(results)):
                results.append(invoke(calls[len(results)], piece.start, results))
            checker.check_lineage([calls[place] for place in lineage.places.values()])
        checker.foreign.check_block(calls, piece.start, results)
        return results

    def _record(
        self,
        piece: Piece,
        calls: list[Call],
        lineages: list[Lineage],
        recorders: list[Recorder],
        results: list[Result],
        deadline: float,
        room: int,
    ) -> tuple[int, list[Result]]:
        """Record the `results` of a piece's first block, and run and record the later ones.

        Returns the block at which it stopped, and the results of the last before that.
        """
        marks, block, seeding_all = self._marks, piece.start, True
        sources = [_source(lineage) for lineage in lineages]
        watched = self._checker.has_generators(calls)
        invoke = self._invoker(checked=watched)
        while True:
            nbytes = 0
            for recorder, source in zip(recorders, sources):  # noqa: B905
                recorder.add(*(source if isinstance(source, tuple) else results[source]))
                nbytes += recorder.nbytes
            block += 1
            if block == piece.stop or perf_counter() > deadline or nbytes > room:
                return block, results
            if seeding_all and not watched and _is_worth_parking(results, piece.stop - block):
                self._caller.generators.park_unused()
                seeding_all = False
            marks[BLOCK] = block
            results = []
            for call in calls:
                results.append(invoke(call, block, results))

    def _origin(self, lineage: Lineage, calls: list[Call], results: list[Result]) -> Origin:
        places, kept = lineage.places.values(), lineage.kept.values()
        files = set().union(*(calls[k].files for k in places), *(each.files for each in kept))
        written = self._caller.files.written
        cost = sum(results[k][2] for k in places) + sum(each.seconds for each in kept)
        inputs = tuple(sorted(each for each in files if each[0] not in written))
        values = tuple((name, each.digest) for name, each in lineage.kept.items() if each.digest)
        return Origin(self._cpu, inputs, round(cost, 6), values)

    def _recorder(self, job: Job, start: int) -> Recorder:
        node = self.program.nodes[job.cell.method]
        return Recorder(
            job.cell, node.step, start, self.program.batch_size if node.random else None
        )

    def _invoker(self, *, checked: bool) -> Invoke:
        if self._on_trial:
            return self._invoke_on_trial
        return self._checker.invoke if checked else self._caller.invoke

    def _invoke_once(self, call: Call) -> Result:
        self._marks[ONCE] = True
        result = self._invoker(checked=True)(call, 0, [])
        self._marks[ONCE] = False
        return result

    def _invoke_on_trial(self, call: Call, block: int, results: list[Result]) -> Result:
        """Make a call, and make it again if its step is on trial."""
        name = call.node.step.name
        value, note, seconds = first = self._checker.invoke(call, block, results)
        too_slow = call.node.random and seconds > _TOO_SLOW_TO_REPEAT
        if name not in self._on_trial or failed(first) or too_slow:
            return first
        before = likeness(value)
        self._marks[REPEAT] += 1
        again, _, seconds = self._caller.invoke(call, block, results)
        if likeness(again) != before:
            self._unrepeatable.add(name)
        if seconds > _REPEATED_JUST_ONCE:
            self._on_trial -= {name}
        return value, note, seconds


def _in_python(value: Any) -> Any:
    """One that Python has nothing like stays as it is."""
    with suppress(ForeignError):
        return value.fetch() if isinstance(value, Held) else value
    return value


def _is_done(lineage: Lineage, n_calls: int) -> bool:
    """Whether a job needs no more than that many of a block's calls."""
    return max(lineage.places.values(), default=-1) < n_calls


def _seconds(results: Iterable[Result]) -> float:
    return sum(seconds for _, _, seconds in results)


def _shared_seconds(calls: list[Call], results: list[Result]) -> float:
    """What the calls of a block so far have spent on steps that are no methods."""
    made = zip(calls, results, strict=False)
    return _seconds(result for call, result in made if not call.node.step.recorded)


def _is_worth_parking(results: list[Result], n_blocks: int) -> bool:
    is_quick = _seconds(results) < _QUICK_CALL_SECONDS * len(results)
    return is_quick and n_blocks >= _BLOCKS_WORTH_PARKING


def _source(lineage: Lineage) -> int | Result:
    """The place of a method's call in each block, or its one result."""
    if lineage.places:
        return next(reversed(lineage.places.values()))
    return next(reversed(lineage.kept.values())).result()
