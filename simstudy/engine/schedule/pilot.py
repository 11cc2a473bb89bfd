"""Run a little of the work first, so that mistakes show in seconds."""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from simstudy.design.cells import Design
from simstudy.engine.schedule.backlog import Backlog, spread
from simstudy.engine.worker.tasks import Outcome, Piece, Task
from simstudy.errors import InputError
from simstudy.store.rows import Note, Rows

_SAMPLE_SIZE, _SAMPLE_SECONDS = 24, 0.25
_SETTINGS_SIZE, _SETTINGS_SECONDS = 2000, 2.0
# A method has failed everywhere after this many tries, or after fewer if they are slow.
_TRIES, _FEWEST_TRIES, _PATIENCE_SECONDS = 40, 3, 10.0

Outputs = dict[str, set[str]]


class Pilot:
    """
    Parameters
    ----------
    execute
        Runs one task, and waits for it.
    outputs
        For each method that has succeeded before, the names of its outputs.
    check_outputs
        Raises InputError if the measures need more than such outputs.

    Attributes
    ----------
    unrepeatable
        The steps that gave two different values from the same arguments.
    """

    def __init__(
        self,
        design: Design,
        backlog: Backlog,
        execute: Callable[[Task], Outcome],
        outputs: Outputs,
        check_outputs: Callable[[Outputs], None],
        say: Callable[[str], None],
    ) -> None:
        self._design, self._backlog, self._execute, self._say = design, backlog, execute, say
        self._outputs, self._check_outputs = outputs, check_outputs
        pieces = [piece for each in backlog.waiting for piece in each]
        self._pending = {job.cell.method for piece in pieces for job in piece.jobs}
        self._order = [pieces[k] for k in spread([piece.jobs[0] for piece in pieces])]
        self._tries: Counter[str] = Counter()
        self._failures: dict[str, tuple[str, Note]] = {}
        self.unrepeatable: set[str] = set()
        self._seeded: set[str] = set()

    def run(
        self, save: Callable[[list[Rows]], None], *, whole: bool = True, replicated: bool = True
    ) -> None:
        """Its results are part of the run's, and are saved once their method has succeeded.

        A pilot that sees less than the `whole` design cannot judge it, and only looks for slips.
        `replicated` says whether more than one replication is asked for.
        """
        began = time.monotonic()
        held: list[Rows] = []
        while wanted := self._wanted(time.monotonic() - began):
            if not (pieces := self._take(wanted)):
                break
            untried = not wanted <= self._tries.keys()
            outcome = self._checked(Task(pieces, _SAMPLE_SECONDS, twice=untried))
            self._backlog.settle(outcome)
            self._learn(pieces, outcome)
            if replicated:
                self._check_something_varies()
            held += outcome.rows
            save([rows for rows in held if rows.cell.method in self._outputs])
            held = [rows for rows in held if rows.cell.method not in self._outputs]
        for method in self._failures.keys() - self._outputs.keys():
            if whole or self._tries[method] >= _FEWEST_TRIES:
                raise InputError(self._failure_report())
        if whole:
            self._check_outputs(self._outputs)
        save(held)
        if time.monotonic() - began < _PATIENCE_SECONDS:
            self._check_settings()

    def _wanted(self, seconds: float) -> set[str]:
        """The methods to try again: those yet to succeed, or all while an output is unseen."""
        methods = self._pending - self._outputs.keys()
        if not methods:
            try:
                self._check_outputs(self._outputs)
            except InputError:
                methods = self._pending
        most = _TRIES if seconds < _PATIENCE_SECONDS else _FEWEST_TRIES
        return {method for method in methods if self._tries[method] < most}

    def _take(self, wanted: set[str]) -> list[Piece]:
        """One block each of some families that have a wanted method, in turn."""
        pieces = []
        for passed, sample in enumerate(self._order, start=1):
            for place, piece in reversed(list(enumerate(self._backlog.waiting[sample.family]))):
                if any(job.cell.method in wanted for job in piece.jobs):
                    pieces.append(self._backlog.take_blocks(piece.family, 1, place))
                    break
            if len(pieces) == _SAMPLE_SIZE:
                self._order = self._order[passed:] + self._order[:passed]
                return pieces
        self._order = self._order[1:] + self._order[:1]  # A slow task gets to its first alone.
        return pieces

    def _learn(self, pieces: Iterable[Piece], outcome: Outcome) -> None:
        positions = {job.cell: job.position for piece in pieces for job in piece.jobs}
        for rows in outcome.rows:
            method = rows.cell.method
            self._tries[method] += 1
            if not rows.n_failed:
                self._outputs.setdefault(method, set()).update(rows.outputs)
            elif method not in self._failures:
                place = self._design.grid.describe(positions[rows.cell])
                self._failures[method] = place, rows.notes[0][1]

    def _check_something_varies(self) -> None:
        """A step with a seed of its own may be a fixed design; but not if it is all the data."""
        if self._seeded and not any(node.random for node in self._design.methods.values()):
            raise InputError(
                f"The {self._design.nodes[min(self._seeded)].step} seeds itself, and nothing else "
                "in the study is random, so every replication would be the same. Remove the seed, "
                "and draw from the parameter `rng`. If one data set is what you mean, ask for one "
                "replication."
            )

    def _check_settings(self) -> None:
        """Compute what needs no random numbers, where a step may refuse its settings."""
        if self._order and not all(node.random for node in self._design.nodes.values()):
            pieces = [piece.between(0, 0) for piece in self._order[:_SETTINGS_SIZE]]
            self._checked(Task(pieces, _SETTINGS_SECONDS))

    def _checked(self, task: Task) -> Outcome:
        outcome = self._execute(task)
        self._seeded |= outcome.seeded_steps
        for name in sorted(outcome.unrepeatable - self.unrepeatable):
            node = self._design.nodes[name]
            if not node.random:
                raise InputError(
                    f"The {node.step} gave two different values from the same settings. It is "
                    "computed only once, so every replication would get the same data. If it draws "
                    "random numbers, give it the parameter `rng` and draw them all from that."
                )
            self.unrepeatable.add(name)
            self._say(
                f"Warning: the {node.step} does not repeat itself, so not all its results can be "
                "reproduced. Unless it only reports a time, take the seed of every generator that "
                "it uses from `rng`."
            )
        return outcome

    def _failure_report(self) -> str:
        method = next(name for name in self._failures if name not in self._outputs)
        place, note = self._failures[method]
        detail = f"{note.error}: {note.message}"
        if note.traceback and note.error != "InputError":
            detail = f"\n{note.traceback.rstrip()}"
        return (
            f"The {self._design.nodes[method].step} failed in every one of the pilot's "
            f"{self._tries[method]} tries, so the run was not started. "
            f"The first failure{place and f', at {place}'}: {detail}"
        )
