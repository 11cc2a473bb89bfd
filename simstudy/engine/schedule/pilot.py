"""Watch the first results of a run, so that mistakes show in seconds."""

import shlex
import time
from collections import Counter
from collections.abc import Callable

from simstudy.console import say
from simstudy.design.cells import Design
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError
from simstudy.store.rows import Note, Rows

_TASK_BLOCKS, _TASK_SECONDS, _MOST_SINGLE_BLOCKS = 12, 0.25, 1000
# With many workers its tasks are longer, or the client could not keep up with them.
_SECONDS_PER_WORKER, _LONGEST_TASK_SECONDS = 0.01, 3.0
_SETTINGS_SIZE, _SETTINGS_SECONDS = 2000, 2.0
# A method has failed everywhere after this many tries, or after fewer if they are slow.
_TRIES, _FEWEST_TRIES, _PATIENCE_SECONDS = 40, 3, 10.0

Outputs = dict[str, set[str]]  # The names of each method's outputs.


class Pilot:
    """The start of a run. Its tasks go to the workers like any others, and its results count.

    It has passed once every method has succeeded, and has given the outputs that the measures need.

    Parameters
    ----------
    outputs
        Of each method that has succeeded in an earlier run.
    check_outputs
        Raises InputError if the measures need more than such outputs.
    whole
        Whether it sees the whole design. A shard's cannot judge that, and only looks for slips.
    replicated
        Whether more than one replication is asked for.

    Attributes
    ----------
    unrepeatable
        The steps that gave two different values from the same arguments.
    """

    def __init__(
        self,
        design: Design,
        backlog: Backlog,
        outputs: Outputs,
        check_outputs: Callable[[Outputs, Outputs], None],
        *,
        whole: bool,
        replicated: bool,
    ) -> None:
        self.passed = False
        self.unrepeatable: set[str] = set()
        self._design, self._backlog = design, backlog
        self._outputs, self._check_outputs = outputs, check_outputs
        # Those that are not just labels. Stored ones have been checked.
        self._numeric = {method: set(names) for method, names in outputs.items()}
        self._whole, self._replicated = whole, replicated
        self._began = time.monotonic()
        self._blocks_left: Counter[str] = Counter()
        for piece in (piece for pieces in backlog.waiting for piece in pieces):
            for job in piece.jobs:
                self._blocks_left[job.cell.method] += piece.n_blocks
        self._tries: Counter[str] = Counter()
        self._first_failures: dict[str, tuple[str, Note]] = {}
        # A step is on trial once: it is examined and called twice. Rows wait for its verdict.
        self._untried = self._steps_of(self._blocks_left.keys() - outputs.keys())
        self._on_trial: set[str] = set()
        self._held: list[Rows] = []
        self._settings_task = self._task_for_settings()
        self._awaited: Task | None = None
        self._judge()

    def next_task(self, n_workers: int) -> Task | None:
        """A short task of single blocks, while more is to be learned from such."""
        if self._settings_task is not None and self._tries:
            self._awaited, self._settings_task = self._settings_task, None
            return self._awaited
        if self._tries.total() > _MOST_SINGLE_BLOCKS and not self._untried:
            return None
        seconds = min(max(_TASK_SECONDS, _SECONDS_PER_WORKER * n_workers), _LONGEST_TASK_SECONDS)
        pieces = self._backlog.take(seconds, n_workers, most_blocks=_TASK_BLOCKS)
        steps = self._steps_of({job.cell.method for piece in pieces for job in piece.jobs})
        on_trial = steps & self._untried - self._on_trial
        self._on_trial |= on_trial
        return Task(pieces, seconds, frozenset(on_trial))

    def learn(self, task: Task, outcome: Outcome) -> list[Rows]:
        """Take in an outcome, and return the rows that may now be stored."""
        if task is self._awaited:
            self._awaited = None
        self._check_draws(outcome)
        self._on_trial -= task.on_trial
        self._untried -= task.on_trial & self._steps_of({rows.cell.method for rows in outcome.rows})
        positions = {job.cell: job.position for piece in task.pieces for job in piece.jobs}
        for rows in outcome.rows:
            method = rows.cell.method
            n_blocks = len(rows.seconds) // self._design.program.block_size(method)
            self._tries[method] += n_blocks
            self._blocks_left[method] -= n_blocks
            if rows.n_failed < len(rows.seconds):
                self._outputs.setdefault(method, set()).update(rows.outputs)
                self._numeric.setdefault(method, set()).update(rows.numeric)
            elif method not in self._first_failures:
                place = self._design.grid.describe(positions[rows.cell])
                self._first_failures[method] = place, rows.notes[0][1]
        # Other tasks may have done all of a method's work while its trial was waiting.
        self._untried &= self._steps_of({name for name, left in self._blocks_left.items() if left})
        self._held += outcome.rows
        self._judge()
        return self.release(lambda method: self.passed or self._is_sound(method))

    def release(self, may_go: Callable[[str], bool] | None = None) -> list[Rows]:
        """Let go of the rows of some methods; by default, of all that have succeeded."""
        methods = set(filter(may_go or self._outputs.__contains__, self._tries))
        released = [rows for rows in self._held if rows.cell.method in methods]
        self._held = [rows for rows in self._held if rows.cell.method not in methods]
        return released

    def _is_sound(self, method: str) -> bool:
        return method in self._outputs and not self._untried & self._steps_of({method})

    def _judge(self) -> None:
        """Pass, or raise InputError, or wait for more."""
        is_slow = time.monotonic() - self._began > _PATIENCE_SECONDS
        most = _FEWEST_TRIES if is_slow else _TRIES
        open_methods = {
            m for m, left in self._blocks_left.items() if left and self._tries[m] < most
        }
        failing = self._first_failures.keys() - self._outputs.keys()
        # A step that is recorded for a measure often fails for the same reason as a method does.
        visible = {name for name in self._blocks_left if not self._design.nodes[name].step.hidden}
        if visible & (open_methods | failing) - self._outputs.keys():
            failing &= visible
        for method in sorted(failing - open_methods):
            if self._whole or self._tries[method] >= _FEWEST_TRIES:
                raise InputError(self._failure_report(method))
        if self._untried or open_methods - self._outputs.keys():
            return
        try:
            if self._whole:
                self._check_outputs(self._outputs, self._numeric)
        except InputError:
            if not open_methods:  # Otherwise a later replication may have the output.
                raise
            return
        settings_due = self._settings_task is not None and self._backlog and not is_slow
        self.passed = self._awaited is None and not settings_due

    def _task_for_settings(self) -> Task | None:
        """Computes what needs no random numbers, where a step may refuse its settings."""
        order, nodes = self._backlog.order[:_SETTINGS_SIZE], self._design.nodes
        inputs = [nodes[name] for node in nodes.values() for name in node.inputs]
        if len(order) <= _TASK_BLOCKS or all(node.random for node in inputs):
            return None
        pieces = [self._backlog.waiting[family][-1] for family in order]
        random = [piece for piece in pieces if nodes[piece.jobs[0].cell.method].random]
        return Task([piece.between(0, 0) for piece in random], _SETTINGS_SECONDS)

    def _check_draws(self, outcome: Outcome) -> None:
        nodes = self._design.nodes
        # A step with a seed of its own may be a fixed design; but not if it is all the data.
        if outcome.seeded_steps and self._replicated and not any(n.random for n in nodes.values()):
            raise InputError(
                f"The {nodes[min(outcome.seeded_steps)].step} seeds itself, and nothing else in "
                "the study is random, so every replication would be the same. Remove the seed, and "
                "draw from the parameter `rng`. If one data set is what you mean, ask for one "
                "replication."
            )
        for name in sorted(outcome.unrepeatable - self.unrepeatable):
            if not nodes[name].random:
                raise InputError(
                    f"The {nodes[name].step} gave two different values from the same settings. It "
                    "is computed only once, so every replication would get the same data. If it "
                    "draws random numbers, give it the parameter `rng` and draw them from that."
                )
            self.unrepeatable.add(name)
            say(
                f"Warning: the {nodes[name].step} does not repeat itself, so not all its results "
                "can be reproduced. Unless it only reports a time, take the seed of every "
                "generator that it uses from `rng`."
            )

    def _steps_of(self, methods: set[str]) -> set[str]:
        return {name for method in methods for name in self._design.nodes[method].lineage}

    def _failure_report(self, method: str) -> str:
        place, note = self._first_failures[method]
        detail = f"{note.error}: {note.message}"
        if note.traceback and note.error != "InputError":
            detail = f"\n{note.traceback.rstrip()}"
        failing = self._first_failures.keys() - self._outputs.keys()
        others = [m for m in self._design.visible if m in self._blocks_left and m not in failing]
        way_on = ""
        if self._outputs.keys() & set(others) and method in self._design.visible:
            way_on = f"To run the others meanwhile, add --methods {shlex.join(others)}. "
        where = f", at {place}" if place else ""
        return (
            f"The {self._design.nodes[method].step} failed in every one of the pilot's "
            f"{self._tries[method]} tries, so the run was stopped. {way_on}"
            f"The first failure{where}: {detail}"
        )
