"""All that one run writes to a store: its rows, and its record."""

from collections.abc import Mapping
from pathlib import Path

from threadpoolctl import threadpool_info

from simstudy import cpu
from simstudy.design.cells import Design
from simstudy.design.program import may_be_in_any_order
from simstudy.engine.worker.tasks import Outcome
from simstudy.errors import InputError, UnfinishedError
from simstudy.options import Options
from simstudy.store.provenance import RunRecord, git_commit
from simstudy.store.rows import Rows
from simstudy.store.store import Store

_MOST_SCRATCH_FILES = 10_000


class SharedScratchError(InputError):
    """Several workers use one scratch file."""


class Ledger:
    """A run's record and its writer. A run that changes nothing never saves its record.

    Attributes
    ----------
    n_computed
        The rows that it has been given to store.
    """

    def __init__(
        self, design: Design, store: Store, options: Options, versions: Mapping[str, str]
    ) -> None:
        self.n_computed = 0
        self.is_saved = self.has_new_files = False
        program = design.program
        self._store, self._program = store, program
        self._written: set[str] = set()
        self._scratch: dict[str, dict[str, int]] = {}
        generations = [record.generation for record in store.records]
        generations += [segment.generation for segment in store.segments.values()]
        generation = max(generations, default=0)
        if options.retry_failed or options.redo is not None:  # Its rows are to replace others.
            generation += 1
        self.record = RunRecord(
            number=max((record.number for record in store.records), default=0) + 1,
            generation=generation,
            seed=program.seed,
            design={},
            source={Path(file).name: text for file, text in program.sources.items()},
            versions=dict(versions),
            git_commit=None,
            code={f"{m} {program.code(m)}": program.exact.code_parts(m) for m in program.methods},
            options=options.describe(),
            set_order=hash("set order") if may_be_in_any_order(program.sources) else 0,
        )
        self._writer = store.writer(self.record)
        self.flush, self.flush_if_due = self._writer.flush, self._writer.flush_if_due

    def describe(self, design: Design, overview: dict[str, str]) -> None:
        """Note what the run asks for, as it first does or after conditions were added."""
        self._design, self.record.design = design, overview
        self.record.spellings |= design.speller.spellings
        for name, digest in self._program.named_files.digests.items():
            if digest and name not in self._program.written:
                self.record.files.setdefault(name, digest)

    def note(self, outcome: Outcome) -> None:
        """Account for a task, whether or not its rows are to be stored."""
        self.record.worker_seconds += outcome.seconds
        for name, digest in {each for rows in outcome.rows for each in rows.origin.inputs}:
            # A replay may be the only call in its process to open a file that a cache then holds.
            if name not in self._store.files and name not in self.record.files:
                self.record.files[name], self.has_new_files = digest, True
        named = self._program.named_files
        new = outcome.written - self._written
        self._written |= new
        if pinned := {name: named.digests.get(name) for name in new if named.may_name(name)}:
            self.record.written |= pinned
            if self.is_saved:
                self.save_record()

    def add(self, batch: list[Rows]) -> None:
        checked = [self._with_checked_inputs(rows) for rows in batch]
        if self.has_new_files:  # The record must name them before any row does.
            self.save_record()
        self._writer.add(checked)
        self.n_computed += sum(len(rows.seconds) for rows in batch)

    def check_scratch(self, outcome: Outcome) -> None:
        """Discard the run's rows if workers that run at once write and read back one file."""
        for name, n_rewrites in outcome.scratch.items():
            by_process = self._scratch.setdefault(name, {})
            by_process[outcome.process] = n_rewrites
            # A cache on disk is written once by each, and with the same content.
            if len(by_process) > 1 and max(by_process.values()) > 1:
                self.record.discarded = True
                self.save_record()
                raise SharedScratchError(
                    f"The study writes {name} and reads it back, so workers would read each "
                    "other's data. Give each call a folder of its own, with "
                    "tempfile.TemporaryDirectory(); or use one worker."
                )
        if len(self._scratch) > _MOST_SCRATCH_FILES:  # Then each call has its own.
            self._scratch.clear()

    def save_record(self) -> None:
        if not self.is_saved:
            self.record.git_commit = git_commit(self._program.folder.path)
            self.record.cpu = cpu.kind_of_cpu(threadpool_info())
        self.record.outlines = self._design.outlines
        self.record.save(self._store.runs_folder)
        self._store.apply(self.record)
        self.is_saved, self.has_new_files = True, False

    def close(self, seconds: float, *, finished: bool) -> None:
        try:
            self.flush()
            self.record.seconds, self.record.finished = seconds, finished
            if self.is_saved:
                self.record.save(self._store.runs_folder)
        except OSError as cause:
            raise UnfinishedError(
                f"Cannot write to {self._store.folder}: {cause.strerror or cause}. What was stored "
                "before is safe. Make room, and run the same command again to go on."
            ) from cause

    def _with_checked_inputs(self, rows: Rows) -> Rows:
        """Make sure that all of a run's rows rest on one version of each file."""
        if not rows.origin.inputs:
            return rows
        inputs = tuple(each for each in rows.origin.inputs if each[0] not in self._written)
        for name, digest in inputs:
            if self.record.files.setdefault(name, self._store.files.get(name, digest)) != digest:
                raise UnfinishedError(
                    f"{name} has changed during the run, or differs between its machines. Run the "
                    "same command again, to recompute what rests on the older version."
                )
        return rows._replace(origin=rows.origin._replace(inputs=inputs))
