"""Run a task: call the study's functions in order, block by block."""

import platform
from collections import OrderedDict
from collections.abc import Callable, Mapping, MutableSequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from simstudy.design.cells import Design
from simstudy.design.settings import Setting
from simstudy.design.steps import Node
from simstudy.design.streams import stream_key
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
from simstudy.engine.worker.copies import IMMUTABLE, Copier
from simstudy.engine.worker.draws import DrawChecker
from simstudy.engine.worker.notes import inherit
from simstudy.engine.worker.recorder import Recorder
from simstudy.engine.worker.tasks import Cost, Job, Outcome, Piece, Task
from simstudy.errors import InputError
from simstudy.store.rows import Note, Origin

TASK_BYTES = 16 << 20
_CACHE_BYTES = 256 << 20
_TOO_SLOW_TO_REPEAT = 10.0  # Seconds, in which a whole cluster would wait for a mere warning.
# Parking the global generators pays for calls as quick as this, and for this many blocks.
_QUICK_CALL_SECONDS, _BLOCKS_WORTH_PARKING = 2e-4, 4

Invoke = Callable[[Call, int, list[Result]], Result]


class Kept(NamedTuple):
    """The result of a step that is the same in every replication.

    Attributes
    ----------
    copier
        None after a failure.
    files
        Those that it read.
    """

    copier: Copier | None
    error: Any
    note: Note | None
    seconds: float
    files: set[tuple[str, str]]

    @property
    def nbytes(self) -> int:
        return 1000 + (self.copier.nbytes if self.copier else 0)

    def result(self) -> Result:
        return self.copier.copy() if self.copier else self.error, self.note, self.seconds


@dataclass
class Lineage:
    """A job's method and steps: the places of its calls in a block, and what is computed once.

    The method is the last of the calls; or with none, the last of those computed once.
    """

    places: dict[str, int] = field(default_factory=dict)
    kept: dict[str, Kept] = field(default_factory=dict)


class Evaluator:
    """Runs the tasks of one design in one thread, and remembers what is computed only once."""

    def __init__(self, design: Design, marks: MutableSequence[int] | None = None) -> None:
        self.design = design
        self._marks = [IDLE] * len(MARKS) if marks is None else marks
        self._caller = Caller(design, self._marks)
        self._checker = DrawChecker(design, self._caller)
        self._cpu = _kind_of_cpu(self._caller.threads.info())
        self._numbers = {name: number for number, name in enumerate(design.nodes)}
        self._kept: OrderedDict[tuple[str, str], Kept] = OrderedDict()
        self._kept_bytes = 0
        self._copiers: dict[int, Copier] = {}
        self._doomed: Mapping[int, Note] = {}
        self._unrepeatable: set[str] | None = None

    def run(self, task: Task) -> Outcome:
        outcome, caller = Outcome(), self._caller
        self._unrepeatable = outcome.unrepeatable if task.twice else None
        self._checker.at_any_cost = task.twice
        caller.generators.salt = task.salt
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
        outcome.written = caller.files.newly_written()
        outcome.seconds = perf_counter() - began
        return outcome

    def values(self, jobs: tuple[Job, ...], block: int) -> dict[str, Any]:
        """Each step's value in one block, for jobs of one condition."""
        with self._caller.ready():
            calls, lineages = self._plan(jobs)
            results: list[Result] = []
            for call in calls:
                self._caller.generators.seed_all()
                results.append(self._caller.invoke(call, block, results))
        values = {}
        for job, lineage in zip(jobs, lineages, strict=True):
            for name in self.design.nodes[job.cell.method].lineage:
                kept = lineage.kept.get(name)
                values[name] = (kept.result() if kept else results[lineage.places[name]])[0]
        return values

    def _run_piece(self, piece: Piece, deadline: float, room: int, outcome: Outcome) -> int:
        """Run as many blocks as time and room allow, and return the bytes that they gave."""
        began, generators = perf_counter(), self._caller.generators
        self._marks[BLOCK] = piece.start
        self._doomed = dict(piece.doomed)
        generators.seed_all()
        calls, lineages = self._plan(piece.jobs)
        if not piece.n_blocks:
            return 0
        while True:
            recorders = [self._recorder(job, piece.start) for job in piece.jobs]
            stop, results = self._run_blocks(piece, calls, lineages, recorders, deadline, room)
            # If a parked generator was drawn from after all, that is now known. So start again.
            if generators.unpark():
                break
        if stop < piece.stop:
            outcome.left.append(piece.between(stop, piece.stop))
        rows = [
            recorder.rows(self._origin(lineage, calls, results))
            for recorder, lineage in zip(recorders, lineages, strict=True)
        ]
        outcome.rows += rows
        done, nbytes = stop - piece.start, sum(each.nbytes for each in rows)
        seconds = (perf_counter() - began) / done
        if self._unrepeatable is not None:  # Checking and compiling are no part of the cost.
            seconds = sum(result[2] for result in results)
        outcome.costs.append(Cost(piece.family, done, seconds, nbytes / done))
        return nbytes

    def _run_blocks(
        self,
        piece: Piece,
        calls: list[Call],
        lineages: list[Lineage],
        recorders: list[Recorder],
        deadline: float,
        room: int,
    ) -> tuple[int, list[Result]]:
        """Returns the block at which it stopped, and the results of the last before that."""
        marks, checker = self._marks, self._checker
        sources = [_source(lineage) for lineage in lineages]
        checking, seeding_all = any(map(checker.is_new, calls)), True
        invoke = self._invoker(checked=checking or checker.has_generators(calls))
        for block in range(piece.start, piece.stop):
            marks[BLOCK] = block
            results: list[Result] = []
            for call in calls:
                results.append(invoke(call, block, results))
            nbytes = 0
            for recorder, source in zip(recorders, sources):  # noqa: B905
                recorder.add(*(source if isinstance(source, tuple) else results[source]))
                nbytes += recorder.nbytes
            if checking:
                for lineage in lineages:
                    checker.check_lineage([calls[place] for place in lineage.places.values()])
                checking, invoke = False, self._invoker(checked=checker.has_generators(calls))
            if perf_counter() > deadline or nbytes > room:
                break
            if seeding_all and self._is_worth_parking(calls, results, piece.stop - block):
                self._caller.generators.park_unused()
                seeding_all = False
        return block + 1, results

    def _is_worth_parking(self, calls: list[Call], results: list[Result], n_blocks: int) -> bool:
        quick = sum(result[2] for result in results) < _QUICK_CALL_SECONDS * len(calls)
        return (
            quick and n_blocks > _BLOCKS_WORTH_PARKING and not self._checker.has_generators(calls)
        )

    def _origin(self, lineage: Lineage, calls: list[Call], results: list[Result]) -> Origin:
        places, kept = lineage.places.values(), lineage.kept.values()
        files = set().union(*(calls[k].files for k in places), *(each.files for each in kept))
        written = self._caller.files.written
        cost = sum(results[k][2] for k in places) + sum(each.seconds for each in kept)
        inputs = tuple(sorted(each for each in files if each[0] not in written))
        return Origin(self._cpu, inputs, round(cost, 6))

    def _recorder(self, job: Job, start: int) -> Recorder:
        node = self.design.nodes[job.cell.method]
        return Recorder(job.cell, node.step, start, self.design.batch_size if node.random else None)

    def _plan(self, jobs: tuple[Job, ...]) -> tuple[list[Call], list[Lineage]]:
        """The calls of each block, which jobs share where they can; and each job's lineage."""
        calls: list[Call] = []
        places: dict[tuple[str, str], int] = {}
        lineages = []
        for number, job in enumerate(jobs):
            settings = self.design.settings(job.position)
            lineages.append(lineage := Lineage())
            for name in self.design.nodes[job.cell.method].lineage:
                node = self.design.nodes[name]
                key = node.key(settings)
                if not node.random:
                    if (name, key) not in self._kept:
                        self._keep(self._call(node, key, settings, number, lineage), key, settings)
                    self._kept.move_to_end((name, key))
                    lineage.kept[name] = self._kept[name, key]
                    continue
                if (name, key) not in places:
                    places[name, key] = len(calls)
                    calls.append(self._call(node, key, settings, number, lineage))
                lineage.places[name] = places[name, key]
        return calls, lineages

    def _call(
        self, node: Node, key: str, settings: Mapping[str, Setting], job: int, lineage: Lineage
    ) -> Call:
        number = job * len(self._numbers) + self._numbers[node.step.name]
        call = Call(node, number, stream_key(self.design.seed, node.step.name, key))
        given = {**node.step.bind, **{name: settings[name].value for name in node.settings}}
        for name, value in given.items():
            if type(value) in IMMUTABLE:
                call.arguments[name] = value
                continue
            if id(value) not in self._copiers:
                self._copiers[id(value)] = _checked_copier(f'The setting "{name}"', value)
            call.copies.append((name, self._copiers[id(value)]))
        if node.batched:
            call.arguments["batch_size"] = self.design.batch_size
        for name in node.inputs:
            if name in lineage.places:
                call.inputs.append((name, lineage.places[name]))
                continue
            kept = lineage.kept[name]
            call.note = inherit(call.note, kept.note)
            if kept.copier is not None:
                call.copies.append((name, kept.copier))
        call.note = self._doomed.get(call.number, call.note)
        return call

    def _keep(self, call: Call, key: str, settings: Mapping[str, Setting]) -> None:
        """Compute a step that is the same in every replication."""
        step = call.node.step
        self._marks[ONCE] = True
        value, note, seconds = result = self._invoker(checked=True)(call, 0, [])
        self._marks[ONCE] = False
        if isinstance(value, InputError) and note is not None:
            place = ", ".join(self._describe(call.node, settings))
            raise InputError(f"The {step}{place and f', at {place}'}: {value}")
        if failed(result):
            kept = Kept(None, value, note, seconds, call.files)
        else:
            copier = _checked_copier(f"The value of the {step}", value)
            kept = Kept(copier, None, note, seconds, call.files)
        while len(self._kept) > len(self._numbers) and self._kept_bytes > _CACHE_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
        self._kept[step.name, key] = kept
        self._kept_bytes += kept.nbytes

    def _describe(self, node: Node, settings: Mapping[str, Setting]) -> list[str]:
        """The levels that a step's value depends on."""
        grid = self.design.grid
        read = {grid.suppliers.get(name) for name in node.reads}
        return [f"{name}={settings[name].text}" for name in grid.factors if name in read]

    def _invoker(self, *, checked: bool) -> Invoke:
        if self._unrepeatable is not None:
            return partial(self._invoke_twice, self._unrepeatable)
        return self._checker.invoke if checked else self._caller.invoke

    def _invoke_twice(
        self, unrepeatable: set[str], call: Call, block: int, results: list[Result]
    ) -> Result:
        value, note, seconds = first = self._checker.invoke(call, block, results)
        if failed(first) or (call.node.random and seconds > _TOO_SLOW_TO_REPEAT):
            return first
        before = likeness(value)
        self._marks[REPEAT] += 1
        again, _, seconds = self._caller.invoke(call, block, results)
        if likeness(again) != before:
            unrepeatable.add(call.node.step.name)
        return value, note, seconds


def _source(lineage: Lineage) -> int | Result:
    """The place of a method's call in each block, or its one result."""
    if lineage.places:
        return next(reversed(lineage.places.values()))
    return next(reversed(lineage.kept.values())).result()


def _checked_copier(what: str, value: Any) -> Copier:
    try:
        return Copier(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be copied ({error}), and each function gets its own copy. "
            "Pass plain data, such as a list in place of a generator or a file's name."
        ) from error


def _kind_of_cpu(libraries: list[dict[str, Any]]) -> str:
    """The system, and the instructions that NumPy and its linear algebra use on this machine."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    widest = (extensions.get("baseline", []) + extensions.get("found", []))[-1:]
    kernels = sorted({each["architecture"] for each in libraries if each.get("architecture")})
    return " ".join([platform.system(), platform.machine(), *widest, *kernels])
