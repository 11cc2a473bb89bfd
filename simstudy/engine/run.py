"""One run: bring a store up to what a design asks for."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from simstudy.arrays import IntArray
from simstudy.design.cells import Cell, Design
from simstudy.engine.pools.local import PATIENCE_SECONDS, Pool, execute
from simstudy.engine.pools.workers import Workers
from simstudy.engine.reuse import redo
from simstudy.engine.reuse.fresh import differs_from_a_worker
from simstudy.engine.reuse.reconcile import Reconciler
from simstudy.engine.schedule.backlog import Backlog, find_families, find_missing
from simstudy.engine.schedule.interrupts import Interrupts
from simstudy.engine.schedule.options import Options
from simstudy.engine.schedule.pilot import Outputs, Pilot
from simstudy.engine.schedule.progress import Progress, say
from simstudy.engine.worker.tasks import Outcome, Piece, Task
from simstudy.errors import UnfinishedError
from simstudy.store.provenance import RunRecord, git_commit
from simstudy.store.rows import Rows
from simstudy.store.segments import Span
from simstudy.store.store import Store

# A task is long enough that the client keeps up with all the workers, and short enough that
# little is lost with it.
_USUAL_TASK, _TASK_PER_WORKER, _LONGEST_TASK = 1.0, 0.02, 7.0
_SILENT_SECONDS = 5.0
_GRACE_SECONDS = 60.0  # Past the time limit, for the replays that decide what a folder shows.
_RESCANS = 5
_RESUME = "Finished work is stored: run the same command again to go on."


class OutOfTimeError(UnfinishedError):
    """The run reached its `max_time`."""


class Run(ExitStack):
    """On leaving it, for whatever reason, finished work is flushed and the workers are stopped."""

    def __init__(
        self,
        name: str,
        design: Design,
        store: Store,
        options: Options,
        description: dict[str, str],
        began: float,
    ) -> None:
        super().__init__()
        self.name, self.design, self.store, self.options = name, design, store, options
        self.n_computed = 0
        self.chores: list[Callable[[], object]] = []  # To be done while waiting for workers.
        self._began = began
        self._families = find_families(design)
        self._jobs = [job for family in self._families for job in family.jobs]
        self._workers = Workers(design, options, store.folder.parent)
        self._interrupts = Interrupts()
        self._piloted = False
        self._recorded = False
        self._announced = False
        self._grace = 0.0
        self._written: set[str] = set()
        self._replaced: dict[Cell, list[Span]] = {}
        generations = [r.generation for r in store.records] + [
            segment.generation for segment in store.segments.values()
        ]
        superseding = options.retry_failed or options.redo is not None
        named = design.named_files.digests
        self.record = RunRecord(
            number=max((record.number for record in store.records), default=0) + 1,
            generation=max(generations, default=0) + superseding,
            seed=design.seed,
            design=description,
            source={Path(file).name: text for file, text in design.sources.items()},
            versions=self._workers.versions,
            git_commit=git_commit(design.folder.path),
            code={f"{m} {design.code(m)}": design.exact.code_parts(m) for m in design.methods},
            options=options.describe(),
            files={k: v for k, v in named.items() if v and k not in design.written},
            spellings=dict(design.spellings),
        )
        self._writer = store.writer(self.record)

    def __enter__(self) -> Self:
        self.enter_context(self._interrupts)
        self.enter_context(self._workers)
        self.push(self._finish)
        return self

    def reconcile(self, n_replications: int) -> None:
        """Settle which stored rows count: after damage, --redo, and any change to the study."""
        # Shards leave this to the merge, or each of a thousand would read the whole store.
        for path in self.store.set_aside_damaged() if self.options.shard is None else ():
            say(f"The segment {path.stem} is damaged. It is now {path}, and will be recomputed.")
        selection = self.options.redo
        chosen = set() if selection is None else redo.chosen_cells(self.design, selection)
        self._grace = _GRACE_SECONDS
        try:
            if self._workers.in_this_process and self._jobs:
                self._compare_with_a_worker()
            reconciler = self._reconciled(chosen, n_replications)
        except OutOfTimeError as error:
            raise UnfinishedError(
                "The time limit came before stored results were checked."
            ) from error
        self._grace = 0.0
        self._workers.close_spare()
        reconciler.tell()
        record = self.record
        self._replaced = {cell: self.store.spans(cell) for cell in chosen}
        record.redone = sorted(
            [cell.method, cell.settings, fingerprint]
            for cell in chosen
            for fingerprint in self.store.fingerprints(cell)
        )
        if record.kept or record.redone or record.confirmed or reconciler.found_changed_files:
            self._save_record()

    def compare_redone(self) -> None:
        for sentence in redo.compare_with_old(self.store, self._replaced):
            say(sentence)

    def complete(
        self,
        counts: IntArray,
        check_outputs: Callable[[Outputs], None],
        *,
        sizing: bool = False,
        when_sound: Callable[[], None] = lambda: None,
    ) -> None:
        """Compute the missing replications. `when_sound` is called once the pilot has passed."""
        options = self.options
        pieces = find_missing(
            self._families, self.store, counts, self.design,
            sizing=sizing, shard=options.shard, retry_failed=options.retry_failed,
        )  # fmt: skip
        backlog = Backlog(pieces, len(self._families))
        if backlog or options.shard:  # A merge looks for every shard's record.
            self._save_record()
        if not self._piloted:
            self._piloted = True
            pilot = Pilot(self.design, backlog, self.execute, self._outputs(), check_outputs, say)
            pilot.run(self._save, whole=options.shard is None, replicated=counts.max() > 1)
            if pilot.unrepeatable:
                self.record.unrepeatable = sorted(pilot.unrepeatable)
                self._save_record()
        when_sound()
        title = f"{self.name} (sizing)" if sizing else self.name
        self._work(title, backlog, lambda outcome: self._save(outcome.rows))
        self._writer.flush()
        self.store.scan()

    def execute(self, task: Task) -> Outcome:
        return self._execute_in(self._workers.near, task)

    def execute_afresh(self, task: Task) -> Outcome:
        return self._execute_in(self._workers.spare, task)

    def share_out(self, pieces: list[Piece], deliver: Callable[[Outcome], None]) -> None:
        self._work(f"{self.name} (replaying)", Backlog(iter(pieces), len(pieces)), deliver)

    def _reconciled(self, to_redo: set[Cell], n_replications: int) -> Reconciler:
        jobs = [job for job in self._jobs if job.cell not in to_redo]
        rescans = 0
        while True:
            reconciler = Reconciler(
                self.design, self.store, self.record, self.options, self, n_replications,
                on_process_matters=self._leave_this_process,
            )  # fmt: skip
            try:
                reconciler.reconcile(jobs)
            except FileNotFoundError:  # Another run on the folder has joined its small segments.
                if (rescans := rescans + 1) > _RESCANS:
                    raise
                self.record.kept, self.record.implied = [], []
                self.store.scan()
            else:
                return reconciler

    def _compare_with_a_worker(self) -> None:
        if method := differs_from_a_worker(self.design, self._jobs, self, self._workers.can_send):
            self._leave_this_process(method)

    def _leave_this_process(self, method: str) -> None:
        if self._workers.in_this_process and self._workers.can_send():
            say(
                f'"{method}" gives other numbers in this process than in a worker, as it does if '
                "it iterates over a set (use sorted). So that they are the same with any number "
                "of workers, the study runs in a child process."
            )
            self._workers.leave_this_process()

    def _work(self, title: str, backlog: Backlog, deliver: Callable[[Outcome], None]) -> None:
        with closing(Progress(title)) as progress:
            # The pilot's costs are rough, so a moment's real work decides whether to use a cluster.
            if backlog and not self._workers.needs_cluster(backlog.seconds_left() / 10):
                self._drive(self._workers.near, backlog, progress, deliver, until_big=True)
            if backlog:
                with self._interrupts.deferred():
                    cluster = self._workers.far
                self._drive(cluster, backlog, progress, deliver)

    def _drive(
        self,
        pool: Pool,
        backlog: Backlog,
        progress: Progress,
        deliver: Callable[[Outcome], None],
        *,
        until_big: bool = False,
    ) -> None:
        flying, handing_over = 0, False
        while flying or (backlog and not handing_over):
            left = backlog.seconds_left()
            while flying < pool.capacity and backlog and not handing_over:
                seconds = task_seconds(pool.n_workers, left)
                if until_big:  # Short, so that a cluster takes over soon if it is needed.
                    seconds = min(seconds, _USUAL_TASK / 4)
                pool.submit(Task(backlog.take(seconds), min(2 * seconds, _LONGEST_TASK + 0.5)))
                flying += 1
            progress.show(backlog.done / backlog.total, left, pool.n_workers)
            outcomes = pool.collect(self._meanwhile())
            self._interrupts.check()
            for outcome in outcomes:
                flying -= 1
                self._account_for(outcome)
                backlog.settle(outcome)
                deliver(outcome)
                handing_over = until_big and self._workers.needs_cluster(backlog.seconds_left())

    def _execute_in(self, pool: Pool, task: Task) -> Outcome:
        outcome = execute(pool, task, self._wait_for_pilot)
        self._interrupts.check()
        self._account_for(outcome)
        return outcome

    def _account_for(self, outcome: Outcome) -> None:
        self.record.worker_seconds += outcome.seconds
        named = self.design.named_files
        new = outcome.written - self._written
        self._written |= new
        if pinned := {name: named.digests.get(name) for name in new if named.may_name(name)}:
            self.record.written |= pinned
            if self._recorded:
                self._save_record()

    def _wait_for_pilot(self) -> float:
        if not self._announced and time.monotonic() - self._began > _SILENT_SECONDS:
            self._announced = True
            say(f"{self.name}: trying a few replications first, to check the study.")
        return self._meanwhile()

    def _meanwhile(self) -> float:
        """See to what is due while workers are busy, and return how long to wait for them."""
        self._writer.flush_if_due()
        if time.monotonic() - self._began > (self.options.max_time or math.inf) + self._grace:
            raise OutOfTimeError(f"Stopped at the time limit. {_RESUME}")
        if self.chores:
            self.chores.pop(0)()
        return 0 if self.chores else PATIENCE_SECONDS

    def _save(self, rows: list[Rows]) -> None:
        n_files = len(self.record.files)
        checked = [self._with_checked_inputs(each) for each in rows]
        if len(self.record.files) > n_files:  # The record must name them before any row does.
            self._save_record()
        self._writer.add(checked)
        self.n_computed += sum(len(each.seconds) for each in rows)

    def _with_checked_inputs(self, rows: Rows) -> Rows:
        """Make sure that all of a run's rows rest on one version of each file."""
        if not rows.origin.inputs:
            return rows
        inputs = tuple(each for each in rows.origin.inputs if each[0] not in self._written)
        for name, digest in inputs:
            if self.record.files.setdefault(name, self.store.files.get(name, digest)) != digest:
                raise UnfinishedError(
                    f"{name} has changed during the run, or differs between its machines. Run the "
                    "same command again, to recompute what rests on the older version."
                )
        return rows._replace(origin=rows.origin._replace(inputs=inputs))

    def _outputs(self) -> Outputs:
        """The outputs of each method that has succeeded with today's code."""
        outputs: Outputs = {}
        for job in self._jobs:
            for span in self.store.spans(job.cell):
                if span.shapes or not span.noted:
                    outputs.setdefault(job.cell.method, set()).update(span.shapes)
        return outputs

    def _save_record(self) -> None:
        self.record.outlines = self.design.outlines
        self.record.save(self.store.runs_folder)
        self.store.apply(self.record)
        self._recorded = True

    def _finish(
        self, kind: type[BaseException] | None, error: BaseException | None, _: Any
    ) -> None:
        try:
            self._writer.flush()
            if self._recorded:
                self.record.seconds = time.monotonic() - self._began
                self.record.finished = kind is None
                self.record.save(self.store.runs_folder)
        except OSError as cause:
            raise UnfinishedError(
                f"Cannot write to {self.store.folder}: {cause.strerror or cause}. What was stored "
                "before is safe. Make room, and run the same command again to go on."
            ) from cause
        if isinstance(error, KeyboardInterrupt):
            say(f"Stopped. {_RESUME}")


def task_seconds(n_workers: int, seconds_left: float) -> float:
    usual = min(max(_USUAL_TASK, _TASK_PER_WORKER * n_workers), _LONGEST_TASK)
    # Towards the end tasks shrink, so that all workers finish together.
    last = seconds_left / (4 * n_workers)
    return max(last, usual / 10) if last < usual else usual
