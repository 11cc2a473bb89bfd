"""One run: bring a store up to what a design asks for."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import numpy as np

from simstudy.arrays import IntArray
from simstudy.design.cells import Design
from simstudy.design.grid import parse_selection
from simstudy.engine import changes
from simstudy.engine.backlog import Backlog, find_families, find_missing
from simstudy.engine.interrupts import Interrupts
from simstudy.engine.options import Options
from simstudy.engine.pilot import Outputs, Pilot
from simstudy.engine.pools import PATIENCE_SECONDS, Pool, execute
from simstudy.engine.progress import Progress, say
from simstudy.engine.tasks import Outcome, Task
from simstudy.engine.workers import Workers
from simstudy.errors import InputError, UnfinishedError
from simstudy.store.provenance import RunRecord, describe_moves, git_commit
from simstudy.store.rows import Rows
from simstudy.store.store import Store

# A task is long enough that the client keeps up with all the workers, and short enough that
# little is lost with it.
_USUAL_TASK, _TASK_PER_WORKER, _LONGEST_TASK = 1.0, 0.02, 7.0
_SILENT_SECONDS = 5.0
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
        generations = [r.generation for r in store.records] + [
            segment.generation for segment in store.segments.values()
        ]
        superseding = options.retry_failed or options.redo is not None
        self.record = RunRecord(
            number=max((record.number for record in store.records), default=0) + 1,
            generation=max(generations, default=0) + superseding,
            seed=design.seed,
            design=description,
            source={Path(file).name: text for file, text in design.sources.items()},
            versions=self._workers.versions,
            git_commit=git_commit(design.folder),
            code={f"{m} {design.code(m)}": design.code_parts(m) for m in design.methods},
            options=options.describe(),
        )
        self._writer = store.writer(self.record)

    def __enter__(self) -> Self:
        self.enter_context(self._interrupts)
        self.enter_context(self._workers)
        self.push(self._finish)
        return self

    def reconcile(self) -> None:
        """Settle which stored rows count: after damage, --redo, and changed code or libraries."""
        # Shards leave this to the merge, or each of a thousand would read the whole store.
        for path in self.store.set_aside_damaged() if self.options.shard is None else ():
            say(f"The segment {path.stem} is damaged. It is now {path}, and will be recomputed.")
        self._follow_code()
        if self.options.redo is not None:
            self._redo(self.options.redo)
        self._confirm_versions()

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
            pilot = Pilot(self.design, backlog, self._execute, self._outputs(), check_outputs, say)
            pilot.run(self._save, whole=options.shard is None)
        when_sound()
        with closing(Progress(f"{self.name} (sizing)" if sizing else self.name)) as progress:
            # The pilot's costs are rough, so a moment's real work decides whether to use a cluster.
            if backlog and not self._workers.needs_cluster(backlog.seconds_left() / 10):
                self._drive(self._workers.near, backlog, progress, until_big=True)
            if backlog:
                with self._interrupts.deferred():
                    cluster = self._workers.far
                self._drive(cluster, backlog, progress)
        self._writer.flush()
        self.store.scan()

    def _drive(
        self, pool: Pool, backlog: Backlog, progress: Progress, *, until_big: bool = False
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
                self.record.worker_seconds += outcome.seconds
                backlog.settle(outcome)
                self._save(outcome.rows)
                handing_over = until_big and self._workers.needs_cluster(backlog.seconds_left())

    def _execute(self, task: Task) -> Outcome:
        outcome = execute(self._workers.near, task, self._wait_for_pilot)
        self._interrupts.check()
        self.record.worker_seconds += outcome.seconds
        return outcome

    def _wait_for_pilot(self) -> float:
        if not self._announced and time.monotonic() - self._began > _SILENT_SECONDS:
            self._announced = True
            say(f"{self.name}: trying a few replications first, to check the study.")
        return self._meanwhile()

    def _meanwhile(self) -> float:
        """See to what is due while workers are busy, and return how long to wait for them."""
        self._writer.flush_if_due()
        if time.monotonic() - self._began > (self.options.max_time or math.inf):
            raise OutOfTimeError(f"Stopped at the time limit. {_RESUME}")
        if self.chores:
            self.chores.pop(0)()
        return 0 if self.chores else PATIENCE_SECONDS

    def _save(self, rows: list[Rows]) -> None:
        self._writer.add(rows)
        self.n_computed += sum(len(each.seconds) for each in rows)

    def _outputs(self) -> Outputs:
        """The outputs of each method that has succeeded with today's code."""
        outputs: Outputs = {}
        for job in self._jobs:
            stored = self.store.index.get((job.cell.method, job.cell.settings), {})
            for fingerprint in self.store.fingerprints(job.cell) & stored.keys():
                for span in stored[fingerprint]:
                    if span.shapes or not span.noted:
                        outputs.setdefault(job.cell.method, set()).update(span.shapes)
        return outputs

    def _follow_code(self) -> None:
        found = changes.find_superseded(self._jobs, self.store, any_overlap=self.options.keep)
        messages, refusals = [], []
        for (method, new, old), stored in found.items():
            why = changes.explain(self.design, self.store, method, old)
            if not self.options.keep:
                messages.append(f'Recomputing "{method}": {why}.')
            elif difference := changes.find_difference(self.design, stored, self._execute):
                refusals.append(f'"{method}" cannot be kept: {why}, and {difference}.')
            else:
                messages.append(f'Keeping "{method}": {why}, but replays give the same results.')
                self.record.kept += [[method, each.job.cell.settings, new, old] for each in stored]
        for message in dict.fromkeys(messages):
            say(message)
        if messages and not self.options.keep:
            say("The older results stay in the store. If the change was harmless, use --keep.")
        if self.record.kept:
            self._save_record()
        if refusals:
            raise InputError(
                " ".join([*refusals[:5], "Run without --keep to recompute just that."])
            )

    def _redo(self, selection: str | Mapping[str, Any]) -> None:
        wanted = parse_selection(selection)
        methods = wanted.pop("method", list(self.design.methods))
        methods = [methods] if isinstance(methods, str) else methods
        chosen = np.flatnonzero(self.design.grid.matching(wanted, "--redo")).tolist()
        if unknown := set(methods) - self.design.methods.keys():
            raise InputError(f'--redo: there is no method "{unknown.pop()}".')
        cells = {self.design.cells[method][k] for method in methods for k in chosen}
        self.record.redone = sorted(
            [cell.method, cell.settings, fingerprint]
            for cell in filter(None, cells)
            for fingerprint in self.store.fingerprints(cell)
        )
        self._save_record()

    def _confirm_versions(self) -> None:
        now = self.record.versions
        records, found = changes.find_unconfirmed(self._jobs, self.store, now)
        if not records:
            return
        news = f"Libraries have changed since results were stored ({describe_moves(records, now)})"
        for method, stored in found.items():
            if difference := changes.find_difference(self.design, stored, self._execute):
                raise InputError(
                    f'{news}, and for "{method}" {difference}. Go back to the old versions, or '
                    f'recompute with --redo "method={method}" or --redo all.'
                )
        say(f"{news}, but replays give the same results.")
        self.record.confirmed = [record.writer for record in records]
        self._save_record()

    def _save_record(self) -> None:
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
