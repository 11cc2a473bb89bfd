"""Run a task: call the study's functions in order, block by block."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from simstudy.design.cells import Design
from simstudy.design.fingerprint import Reach
from simstudy.design.settings import Setting
from simstudy.design.steps import Node
from simstudy.design.streams import stream, stream_key
from simstudy.engine.copies import IMMUTABLE, copier, private_copy
from simstudy.engine.notes import catch_warnings, error_note, with_warnings
from simstudy.engine.recorder import Recorder
from simstudy.engine.tasks import Cost, Job, Outcome, Piece, Task
from simstudy.errors import InputError
from simstudy.store.rows import Note

TASK_BYTES = 16 << 20
_CACHE_BYTES = 256 << 20
_TOO_SLOW_TO_REPEAT = 10.0  # Seconds, in which a whole cluster would wait for a mere warning.

# The marks say what is running, to whoever watches this process from outside.
PIECE, BLOCK, CALL, ONCE, REPEAT = MARKS = range(5)
IDLE = -1

# A value (after a failure, the exception), any note, and the seconds taken.
Result = tuple[Any, Note | None, float]


class Kept(NamedTuple):
    """The result of a step that is the same in every replication."""

    copy: Callable[[], Any]
    nbytes: int
    note: Note | None
    seconds: float


class Call:
    """A step under given settings, with all that is the same in each block worked out."""

    __slots__ = ("arguments", "copies", "inputs", "key", "node", "note", "number")

    def __init__(self, node: Node, number: int) -> None:
        self.node = node
        self.number = number
        self.key = b""
        self.note: Note | None = None
        self.arguments: dict[str, Any] = {}
        self.copies: list[tuple[str, Callable[[], Any]]] = []
        self.inputs: list[tuple[str, int]] = []


class Evaluator:
    """Runs the tasks of one design in one thread, and remembers what is computed only once."""

    def __init__(self, design: Design, marks: MutableSequence[int] | None = None) -> None:
        self.design = design
        self._marks = [IDLE] * len(MARKS) if marks is None else marks
        self._numbers = {name: number for number, name in enumerate(design.nodes)}
        self._threads = ThreadpoolController()
        self._kept: OrderedDict[tuple[str, str], Kept] = OrderedDict()
        self._kept_bytes = 0
        self._copiers: dict[int, Callable[[], Any]] = {}
        self._warnings: list[str] = []
        self._doomed: Mapping[int, Note] = {}
        self._unrepeatable: set[str] | None = None

    def run(self, task: Task) -> Outcome:
        outcome = Outcome()
        self._unrepeatable = outcome.unrepeatable if task.twice else None
        began, room = perf_counter(), TASK_BYTES
        with self._as_everywhere():
            for number, piece in enumerate(task.pieces):
                if number and (perf_counter() > began + task.seconds or room < 0):
                    outcome.left += task.pieces[number:]
                    break
                self._marks[PIECE] = number
                room -= self._run_piece(piece, began + task.seconds, room, outcome)
        outcome.seconds = perf_counter() - began
        return outcome

    def values(self, jobs: tuple[Job, ...], block: int) -> dict[str, Any]:
        """Each step's value in one block, for jobs of one condition."""
        with self._as_everywhere():
            calls, _ = self._plan(jobs)
            results: list[Result] = []
            for call in calls:
                results.append(self._invoke(call, block, results))
            drawn = {c.node.step.name: r[0] for c, r in zip(calls, results, strict=True)}
            settings = self.design.settings(jobs[0].position)
            needed = (name for job in jobs for name in self.design.nodes[job.cell.method].lineage)
            return {
                name: drawn[name] if name in drawn else self._once(name, settings, 0).copy()
                for name in dict.fromkeys(needed)
            }

    @contextmanager
    def _as_everywhere(self) -> Iterator[None]:
        with (
            self._threads.limit(limits=1),  # The order of a threaded sum changes its last bits.
            np.errstate(**self.design.float_errors),
            catch_warnings() as self._warnings,
        ):
            yield

    def _run_piece(self, piece: Piece, deadline: float, room: int, outcome: Outcome) -> int:
        """Run as many blocks as time and room allow, and return the bytes that they gave."""
        began, marks = perf_counter(), self._marks
        marks[BLOCK] = piece.start
        self._doomed = dict(piece.doomed)
        calls, sources = self._plan(piece.jobs)
        if not piece.n_blocks:
            return 0
        recorders = [self._recorder(job, piece.start) for job in piece.jobs]
        invoke = self._invoke if self._unrepeatable is None else self._invoke_twice
        results: list[Result] = []
        for block in range(piece.start, piece.stop):
            marks[BLOCK] = block
            results = []
            for call in calls:
                results.append(invoke(call, block, results))
            nbytes = 0
            for recorder, source in zip(recorders, sources):  # noqa: B905
                recorder.add(*(source if isinstance(source, tuple) else results[source]))
                nbytes += recorder.nbytes
            if perf_counter() > deadline or nbytes > room:
                break
        if block + 1 < piece.stop:
            outcome.left.append(piece.between(block + 1, piece.stop))
        rows = [recorder.rows() for recorder in recorders]
        outcome.rows += rows
        done, nbytes = block + 1 - piece.start, sum(each.nbytes for each in rows)
        seconds = (perf_counter() - began) / done
        if self._unrepeatable is not None:  # Checking and compiling are no part of the cost.
            seconds = sum(result[2] for result in results)
        outcome.costs.append(Cost(piece.family, done, seconds, nbytes / done))
        return nbytes

    def _recorder(self, job: Job, start: int) -> Recorder:
        node = self.design.nodes[job.cell.method]
        return Recorder(job.cell, node.step, start, self.design.batch_size if node.random else None)

    def _plan(self, jobs: tuple[Job, ...]) -> tuple[list[Call], list[int | Result]]:
        """The calls of each block; and for each job, its call's place or its one result."""
        calls: list[Call] = []
        places: dict[tuple[str, str], int] = {}
        sources: list[int | Result] = []
        for number, job in enumerate(jobs):
            settings = self.design.settings(job.position)
            method = self.design.nodes[job.cell.method]
            if not method.random:
                kept = self._once(method.step.name, settings, number)
                sources.append((kept.copy(), kept.note, kept.seconds))
                continue
            own: dict[str, int] = {}
            for name in method.lineage:
                if (node := self.design.nodes[name]).random:
                    own[name] = places.setdefault(
                        (name, self.design.key(node, settings)), len(calls)
                    )
                    if own[name] == len(calls):
                        calls.append(self._call(node, settings, number, own))
            sources.append(own[method.step.name])
        return calls, sources

    def _call(
        self, node: Node, settings: Mapping[str, Setting], job: int, places: Mapping[str, int]
    ) -> Call:
        call = Call(node, job * len(self._numbers) + self._numbers[node.step.name])
        given = {**node.step.bind, **{name: settings[name].value for name in node.settings}}
        for name, value in given.items():
            if type(value) in IMMUTABLE:
                call.arguments[name] = value
            else:
                call.copies.append((name, self._copier(name, value)))
        if node.batched:
            call.arguments["batch_size"] = self.design.batch_size
        if node.draws:
            call.key = stream_key(self.design.seed, node.step.name, self.design.key(node, settings))
        for name in node.inputs:
            if name in places:
                call.inputs.append((name, places[name]))
            else:
                kept = self._once(name, settings, job)
                call.copies.append((name, kept.copy))
                call.note = _inherit(call.note, kept.note)
        call.note = self._doomed.get(call.number, call.note)
        return call

    def _copier(self, name: str, value: Any) -> Callable[[], Any]:
        if id(value) not in self._copiers:
            self._copiers[id(value)] = _checked_copier(f'The setting "{name}"', value)[0]
        return self._copiers[id(value)]

    def _once(self, name: str, settings: Mapping[str, Setting], job: int) -> Kept:
        node = self.design.nodes[name]
        key = name, self.design.key(node, settings)
        if key not in self._kept:
            call = self._call(node, settings, job, {})
            invoke = self._invoke if self._unrepeatable is None else self._invoke_twice
            self._marks[ONCE] = True
            value, note, seconds = invoke(call, 0, [])
            self._marks[ONCE] = False
            if isinstance(value, InputError) and note is not None:
                place = ", ".join(self._describe(node, settings))
                raise InputError(f"The {node.step}{place and f', at {place}'}: {value}")
            copy, nbytes = (lambda: value), 0
            if note is None or note.error is None:
                copy, nbytes = _checked_copier(f"The value of the {node.step}", value)
            while len(self._kept) > len(self._numbers) and self._kept_bytes > _CACHE_BYTES:
                self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
            self._kept[key] = Kept(copy, nbytes + 1000, note, seconds)
            self._kept_bytes += nbytes + 1000
        self._kept.move_to_end(key)
        return self._kept[key]

    def _describe(self, node: Node, settings: Mapping[str, Setting]) -> list[str]:
        """The levels that a step's value depends on."""
        grid = self.design.grid
        read = {grid.suppliers.get(name) for name in node.reads}
        return [f"{name}={settings[name].text}" for name in grid.factors if name in read]

    def _invoke(self, call: Call, block: int, results: list[Result]) -> Result:
        note = call.note
        for _, place in call.inputs:
            if (inherited := results[place][1]) is not None:
                note = _inherit(note, inherited)
        if note is not None and note.error is not None:
            return None, note, 0.0
        arguments, marks = call.arguments.copy(), self._marks
        if call.key:
            arguments["rng"] = stream(call.key, block)
        began = perf_counter()
        try:
            for name, place in call.inputs:
                arguments[name] = private_copy(results[place][0])
            for name, copy in call.copies:
                arguments[name] = copy()
            marks[CALL] = call.number
            began = perf_counter()
            value = call.node.step.function(**arguments)
        except (Exception, SystemExit) as error:
            value, note = error, error_note(error, call.node.step)
        seconds = perf_counter() - began
        marks[CALL] = IDLE
        if self._warnings:
            note = with_warnings(note, self._warnings)
            self._warnings.clear()
        return value, note, seconds

    def _invoke_twice(self, call: Call, block: int, results: list[Result]) -> Result:
        value, note, seconds = first = self._invoke(call, block, results)
        if (note and note.error) or (call.node.random and seconds > _TOO_SLOW_TO_REPEAT):
            return first
        before = _likeness(value)
        self._marks[REPEAT] += 1
        again, _, seconds = self._invoke(call, block, results)
        if _likeness(again) != before and self._unrepeatable is not None:
            self._unrepeatable.add(call.node.step.name)
        return value, note, seconds


def _likeness(value: Any) -> str:
    try:
        return Reach().fingerprint(value)
    except RecursionError:  # Too deeply linked to compare.
        return ""


def _inherit(own: Note | None, parents: Note | None) -> Note | None:
    """A step fails with the first of its inputs that did, and shares their warnings."""
    if own is None or parents is None or own.error:
        return own or parents
    return parents if parents.error else with_warnings(own, (parents.warning or "").split("\n"))


def _checked_copier(what: str, value: Any) -> tuple[Callable[[], Any], int]:
    try:
        return copier(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be copied ({error}), and each function gets its own copy. "
            "Pass plain data, such as a list in place of a generator or a file's name."
        ) from error
