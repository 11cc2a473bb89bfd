"""Make one call of one of a study's functions."""

import sys
from collections.abc import Callable, Collection, Iterator, MutableSequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from simstudy.design.fingerprint.reach import Reach
from simstudy.design.foreign import FOREBEARS, Bound, ForeignError, RefusedError
from simstudy.design.program import Program
from simstudy.design.steps import Node
from simstudy.design.streams import global_seed, stream
from simstudy.engine.worker.copies import Copier, private_copy
from simstudy.engine.worker.generators import GlobalGenerators
from simstudy.engine.worker.inputs import FileWatcher
from simstudy.engine.worker.notes import catch_warnings, error_note, inherit, with_warnings
from simstudy.engine.worker.process import QUICK_CALL_SECONDS, SHORTEST_PAUSE, Home, Pauses
from simstudy.store.rows import Note

# The marks say what is running, to whoever watches this process from outside.
PIECE, BLOCK, CALL, ONCE, REPEAT = MARKS = range(5)
IDLE = -1

# A value (after a failure, the exception), any note, and the seconds taken.
Result = tuple[Any, Note | None, float]
# Calls a function with its arguments, and watches what it does.
Watch = Callable[[Callable[..., Any], dict[str, Any]], Any]


class Call:
    """A step under given settings, with all that is the same in each block worked out.

    Attributes
    ----------
    key
        Of its random stream.
    arguments, copies, inputs
        Its parameters: those that cannot be changed, those that are copied for each call, and
        those that are the results of earlier calls in the block, by their places.
    bound
        For a function of another language: that, with its `arguments` and `copies` in it.
    forebears
        For such a function: the last foreign steps behind it, by their places or their kept values.
    note
        What it inherits from the steps that are computed once.
    files
        The name and digest of each file that it has read.
    """

    __slots__ = (
        "arguments", "bound", "copies", "draws", "files", "forebears", "inputs", "key", "node",
        "note", "number",
    )  # fmt: skip

    def __init__(self, node: Node, number: int, key: bytes) -> None:
        self.node, self.number, self.key, self.draws = node, number, key, node.draws
        self.note: Note | None = None
        self.bound: Bound | None = None
        self.arguments: dict[str, Any] = {}
        self.copies: list[tuple[str, Copier]] = []
        self.inputs: list[tuple[str, int]] = []
        self.forebears: list[int | Copier] = []
        self.files: set[tuple[str, str]] = set()


class Caller:
    """Calls functions in surroundings that are the same in every process."""

    def __init__(
        self, program: Program, sources: Collection[str], marks: MutableSequence[int]
    ) -> None:
        self.marks = marks
        self.generators = GlobalGenerators()
        self._home, self._pauses = Home(), Pauses()
        self.files = FileWatcher(
            program.folder, sources, lambda: self.marks[CALL] != IDLE, self._home.note_leaving
        )
        self.threads = ThreadpoolController()
        self._float_errors, self._batch_size = program.float_errors, program.batch_size
        self._warnings: list[str] = []
        self._began = 0.0  # When the present call did.

    @contextmanager
    def ready(self) -> Iterator[None]:
        # Cached bytecode would hide a quick edit of a module that a function imports late.
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        self._home.settle()
        try:
            with (
                self.generators.borrowed(),
                self.threads.limit(limits=1),  # The order of a threaded sum changes its last bits.
                np.errstate(**self._float_errors),
                catch_warnings() as self._warnings,
                self.files.listening(),
                self._pauses.watching(),
            ):
                yield
        finally:
            self._home.restore(sys.exception())  # Ctrl-C may have come in the middle of a call.
            sys.dont_write_bytecode = before

    def invoke(
        self, call: Call, block: int, results: list[Result], watch: Watch | None = None
    ) -> Result:
        """Make a call in a block, whose earlier calls gave the `results`."""
        note = call.note
        for _, place in call.inputs:
            if (inherited := results[place][1]) is not None:
                note = inherit(note, inherited)
        if note is not None and note.error is not None:
            return None, note, 0.0
        self._began = perf_counter()
        try:
            if call.bound is None:
                value = self._call(call, block, results, watch)
            else:
                value = self._call_foreign(call, call.bound, block, results)
        except RefusedError:
            self.marks[CALL] = IDLE
            raise
        except (Exception, SystemExit) as error:
            self._home.restore(error)
            self.marks[CALL] = IDLE
            value, note = error, error_note(error, call.node.step)
        seconds = perf_counter() - self._began
        if seconds > QUICK_CALL_SECONDS or self._home.is_ever_left:
            self._home.restore(None)
        self.marks[CALL] = IDLE
        if seconds > SHORTEST_PAUSE:
            seconds = max(seconds - self._pauses.since(self._began), 0.0)
        if self.files.opened:
            call.files.update(self.files.collect())
        if self._warnings:
            note = with_warnings(note, self._warnings)
            self._warnings.clear()
        return value, note, seconds

    def foreign_arguments(
        self, call: Call, block: int, results: list[Result]
    ) -> tuple[dict[str, Any], bytes]:
        """The inputs and the seed for a call's `bound`. It cannot change them, so needs no copy."""
        inputs = {name: results[place][0] for name, place in call.inputs}
        if call.node.numbered:
            inputs["replication"] = self._replications(block)
        if call.forebears:
            inputs[FOREBEARS] = [
                results[each][0] if isinstance(each, int) else each.master
                for each in call.forebears
            ]
        return inputs, global_seed(call.key + self.generators.salt, block)

    def _call(self, call: Call, block: int, results: list[Result], watch: Watch | None) -> Any:
        arguments, function = call.arguments.copy(), call.node.step.function
        if call.draws:
            arguments["rng"] = stream(call.key, block)
        if call.node.numbered:
            arguments["replication"] = self._replications(block)
        for name, place in call.inputs:
            arguments[name] = private_copy(results[place][0])
        for name, copier in call.copies:
            arguments[name] = copier.copy()
        self.generators.start(call.key, block)
        self.marks[CALL] = call.number
        self._began = perf_counter()
        return function(**arguments) if watch is None else watch(function, arguments)

    def _call_foreign(
        self, call: Call, bound: Bound, block: int, results: list[Result], *, again: bool = False
    ) -> Any:
        inputs, seed = self.foreign_arguments(call, block, results)
        try:
            bound.ready(inputs)
            self.marks[CALL] = call.number
            self._began = perf_counter()
            return bound(inputs, seed)
        except ForeignError as error:
            if again or error.kind != "Crash":
                raise
        # One death proves nothing: its process may have been killed from outside.
        self.marks[CALL] = IDLE
        self.marks[REPEAT] += 1
        return self._call_foreign(call, bound, block, results, again=True)

    def _replications(self, block: int) -> Any:
        size = self._batch_size
        return np.arange(size) + block * size if size else block


def failed(result: Result) -> bool:
    return result[1] is not None and result[1].error is not None


def likeness(value: Any) -> str:
    """Text that is the same for two values that are."""
    try:
        return Reach().fingerprint(value)
    except RecursionError:  # Too deeply linked to compare.
        return ""
