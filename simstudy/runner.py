"""The runner: a store and warm workers, for as many rounds of computing as a job takes."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from simstudy import interrupts
from simstudy.arrays import BoolArray, IntArray
from simstudy.blueprint import Blueprint
from simstudy.console import reader_may_leave, say
from simstudy.design.cells import Cell, Job
from simstudy.engine.ledger import Ledger
from simstudy.engine.pools.workers import Workers
from simstudy.engine.reuse import redo
from simstudy.engine.reuse.processes import differs_from_a_worker
from simstudy.engine.reuse.reconcile import Reconciler
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.schedule.dispatch import Dispatcher, OutOfTimeError
from simstudy.engine.schedule.missing import find_families, find_needs
from simstudy.engine.schedule.pilot import Outputs, Pilot
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import UnfinishedError
from simstudy.options import Options
from simstudy.store.disk import patiently
from simstudy.store.manifest import Manifest
from simstudy.store.segments import Span
from simstudy.store.store import Store
from simstudy.subset import Subset
from simstudy.summary.formulas import Estimate

if TYPE_CHECKING:
    from simstudy.results import Results

_GRACE_SECONDS = 60.0  # Past the time limit, for the replays that decide what a folder shows.


class Runner(ExitStack):
    """Computes replications of a study into a store, and estimates measures from them.

    Use it in a `with`. On leaving that, for whatever reason, finished work is stored and the
    workers are stopped.

    Parameters
    ----------
    began
        When the run's time limit started, on the monotonic clock.

    Attributes
    ----------
    counts
        The replications that the folder is to show in each condition.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        counts: IntArray,
        store: Store,
        options: Options,
        began: float | None = None,
    ) -> None:
        super().__init__()
        self.store, self.options = store, options
        self.began = time.monotonic() if began is None else began
        self.workers = Workers(blueprint.design.program, options, store.folder.parent)
        self.ledger = Ledger(blueprint.design, store, options, self.workers.versions)
        self.dispatcher = Dispatcher(
            blueprint.name, self.workers, self.ledger.note, self.ledger.flush_if_due
        )
        self.dispatcher.deadline = self.began + (options.max_seconds or math.inf)
        self._adopt(blueprint, counts)
        self._reconciled: set[Cell] = set()
        self._replaced: dict[Cell, list[Span]] = {}
        self._piloted = False
        self._partly_seeded: set[str] = set()
        self._seconds_per_unit = math.nan

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self.enter_context(reader_may_leave())
        self.enter_context(interrupts.handled())
        self.enter_context(self.workers)
        self.push(self._finish)
        self.enter_context(interrupts.recognised())
        return self

    @property
    def manifest(self) -> Manifest:
        return replace(self._manifest, replications=self.counts)

    def add(self, cases: Sequence[Mapping[str, Any]]) -> list[int]:
        """Add conditions, with no replications yet, and return their places among all."""
        design, places = self.blueprint.design.extended(cases)
        counts = np.pad(self.counts, (0, len(design.grid) - len(self.counts)))
        self._adopt(replace(self.blueprint, design=design), counts)
        self.reconcile()
        return places

    def reconcile(self) -> None:
        """Settle which stored rows count: after damage, --redo, and any change to the study."""
        is_first = not self._reconciled
        jobs = [job for job in self._jobs if job.cell not in self._reconciled]
        self._reconciled.update(job.cell for job in jobs)
        # Shards leave this to the merge, or each of a thousand would read the whole store.
        if is_first and self.options.shard is None:
            for path in self.store.set_aside_damaged():
                say(
                    f"The segment {path.stem} is damaged. It is now {path}, and will be recomputed."
                )
        to_redo: set[Cell] = set()
        if self.options.redo is not None:
            chosen = redo.chosen_cells(self.blueprint.design, self.options.redo)
            to_redo = self.subset.cells_to_redo(chosen) & {job.cell for job in jobs}

        record, deadline = self.ledger.record, self.dispatcher.deadline
        n_accepted = record.n_accepted
        self.dispatcher.deadline += _GRACE_SECONDS
        try:
            if is_first and self.workers.in_this_process:
                self._compare_with_a_worker()
            reconciler = self._replay([job for job in jobs if job.cell not in to_redo])
        except OutOfTimeError as error:
            raise UnfinishedError(
                "The time limit came before stored results were checked."
            ) from error
        self.dispatcher.deadline = deadline
        self.workers.close_spare()
        reconciler.tell()

        self._replaced |= {cell: self.store.spans(cell) for cell in to_redo}
        record.redone += sorted(
            [*cell[:2], each] for cell in to_redo for each in self.store.fingerprints(cell)
        )
        has_decided = record.n_accepted > n_accepted
        if has_decided or to_redo or reconciler.found_changed_files or self.ledger.has_new_files:
            self.ledger.save_record()

    def backlog(
        self, counts: IntArray, *, sizing: bool = False, only: Mapping[str, BoolArray] | None = None
    ) -> Backlog:
        """What the store lacks of that many replications in each condition."""
        needs = find_needs(
            self._families,
            self.store,
            counts,
            self.blueprint.design.program,
            sizing=sizing,
            shard=self.options.own_shard,
            retry_failed=self.options.retry_failed,
            left_out=self.subset.left_out,
            only=only,
        )
        return Backlog(needs, self._seconds_per_unit)

    def compute(
        self,
        counts: IntArray,
        *,
        sizing: bool = False,
        only: Mapping[str, BoolArray] | None = None,
        purpose: str = "",
        when_sound: Callable[[], None] = lambda: None,
        pilot_only: bool = False,
    ) -> None:
        """Bring each condition up to its count of replications.

        Parameters
        ----------
        sizing
            Compute the separate replications that size a run.
        only
            For some methods, the conditions in which they are wanted.
        purpose
            A word or two for the progress line.
        when_sound
            Called once the study has passed its pilot.
        """
        backlog, ledger = self.backlog(counts, sizing=sizing, only=only), self.ledger
        if (backlog or self.options.shard) and not ledger.is_saved:
            ledger.save_record()  # A merge looks for every shard's record, even with no rows.
        pilot = None if self._piloted else self._pilot(backlog, counts)
        outcomes = self.dispatcher.work_through(backlog, pilot, purpose=purpose)
        with closing(outcomes):
            if pilot is not None:
                self._fly(pilot, outcomes)
            when_sound()
            if pilot_only:
                backlog.stop()
            for _, outcome in outcomes:
                self._watch(outcome)
                ledger.add(outcome.rows)
        if backlog.total:
            self._seconds_per_unit = float(backlog.costs()[0].mean())
            ledger.flush()
            self.store.scan()

    def estimate(
        self, names: Iterable[str], counts: IntArray, *, sizing: bool = False
    ) -> dict[str, Estimate]:
        """Some measures from that many stored replications, shaped (condition, method, ...)."""
        from simstudy.summary.estimates import estimate_all
        from simstudy.summary.stored import Stored

        binding = self.blueprint.binding
        stored = Stored(replace(self._manifest, replications=counts), self.store, sizing=sizing)
        measures = {name: binding.measures[name] for name in names}
        estimates = estimate_all(stored, measures, binding.functions)
        return {name: estimate for name, (_, estimate) in estimates.items()}

    def compare_redone(self) -> None:
        for sentence in redo.compare_with_old(self.store, self._replaced):
            say(sentence)

    def publish(self) -> None:
        """Make the folder show the present design."""
        self.manifest.save(self.store.manifest_path)

    def results(self) -> "Results":
        from simstudy.results import Results

        return Results(self.manifest, self.store.scan(), self.blueprint.binding.functions)

    def _adopt(self, blueprint: Blueprint, counts: IntArray) -> None:
        self.blueprint, self.counts = blueprint, counts
        self.subset = Subset.of(blueprint, self.options.methods)
        self._manifest = blueprint.manifest(counts)
        self._families = find_families(blueprint.design)
        self._jobs = [job for family in self._families for job in family.jobs]
        self.ledger.describe(blueprint.design, self._manifest.overview())

    def _pilot(self, backlog: Backlog, counts: IntArray) -> Pilot:
        outputs: Outputs = {}
        for job in self._jobs:
            for span in self.store.spans(job.cell):
                if span.shapes or not span.noted:
                    outputs.setdefault(job.cell.method, set()).update(span.shapes)
        # An output that the measures need may be one of a method that has never run.
        can_check = outputs.keys() >= set(self.subset.others)
        return Pilot(
            self.blueprint.design,
            backlog,
            outputs,
            self.blueprint.check_outputs if can_check else lambda *_: None,
            whole=self.options.shard is None,
            replicated=counts.max() > 1,
        )

    def _fly(self, pilot: Pilot, outcomes: Iterator[tuple[Task, Outcome]]) -> None:
        """Store the first outcomes as the pilot lets them go, until it has passed."""
        try:
            with interrupts.recognised():
                while not pilot.passed:
                    task, outcome = next(outcomes)
                    self._watch(outcome)
                    self.ledger.add(pilot.learn(task, outcome))
        except (OutOfTimeError, KeyboardInterrupt):
            self.ledger.add(pilot.release())
            raise
        self._piloted = True
        if pilot.unrepeatable:
            self.ledger.record.unrepeatable = sorted(pilot.unrepeatable)
            self.ledger.save_record()

    def _watch(self, outcome: Outcome) -> None:
        """Look for what any task may show, not only the pilot's."""
        if self.workers.pool.n_workers > 1:
            self.ledger.check_scratch(outcome)
        for name in sorted(outcome.partly_seeded_steps - self._partly_seeded):
            self._partly_seeded.add(name)
            remark = (
                f"Warning: the {self.blueprint.design.nodes[name].step} draws from a seed of its "
                "own, and gets the same numbers from it in every replication. That suits a fixed "
                "design, or an estimator's resampling. If they are data, remove the seed."
            )
            say(remark)
            self.ledger.record.remarks.append(remark)

    def _replay(self, jobs: list[Job]) -> Reconciler:
        record = self.ledger.record
        kept, implied = record.kept.copy(), record.implied.copy()

        def attempt() -> Reconciler:
            reconciler = Reconciler(
                self.blueprint.design,
                self.store,
                record,
                self.options,
                self.dispatcher,
                n_replications=int(self.counts.max()),
                on_process_matters=self._leave_this_process,
            )
            try:
                reconciler.reconcile(jobs, self.subset.left_out)
            except OSError:
                record.kept, record.implied = kept.copy(), implied.copy()
                self.store.scan()
                raise
            return reconciler

        return patiently(attempt, self.store.segments_folder)

    def _compare_with_a_worker(self) -> None:
        # Where rows are stored, their replays show a difference.
        own = (job for job in self._jobs if job.cell.method not in self.subset.left_out)
        jobs = [job for job in own if not self.store.spans(job.cell)]
        program, can_send = self.blueprint.design.program, self.workers.can_send
        if jobs and (method := differs_from_a_worker(program, jobs, self.dispatcher, can_send)):
            self._leave_this_process(method)

    def _leave_this_process(self, method: str) -> None:
        if self.workers.in_this_process and self.workers.can_send():
            say(
                f'"{method}" gives other numbers in this process than in a worker, as it does if '
                "it iterates over a set (use sorted). So that they are the same with any number "
                "of workers, the study runs in a child process."
            )
            self.workers.leave_this_process()

    def _finish(self, kind: type[BaseException] | None, *_: object) -> None:
        self.ledger.close(time.monotonic() - self.began, finished=kind is None)
