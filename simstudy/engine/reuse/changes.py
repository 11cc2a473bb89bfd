"""Stored results that other code made: find them, say what changed, and whether it may matter."""

from collections.abc import Callable, Iterable

from simstudy.design.cells import Cell, Design, Job
from simstudy.design.digest import digest, file_digest
from simstudy.design.fingerprint.source import assignments
from simstudy.engine.reuse.format_1 import seems_unedited
from simstudy.errors import InputError
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import RunRecord
from simstudy.store.store import Store
from simstudy.words import first_few


class Changes:
    """Between today's design and a store. `show` gives a file's name in an explanation."""

    def __init__(self, design: Design, store: Store, show: Callable[[str], str] = str) -> None:
        self._design, self._store, self._show = design, store, show
        self._numbers = {record.writer: record.number for record in store.records}
        self._explanations: dict[tuple[str, str], str] = {}
        self._records = {key: record for record in store.records for key in record.code}
        self._harmless: dict[tuple[str, str, str], bool] = {}

    def older(self, cell: Cell) -> list[str]:
        """The other fingerprints under which a cell has rows with this seed, the latest first."""
        stored = self._store.index.get(cell[:2], {})
        if not (others := stored.keys() - self._store.fingerprints(cell)):
            return []
        bases = cell.fingerprint.partition("-")[0], digest()  # The second is that of no draws.

        def latest_run(fingerprint: str) -> int:
            return max(self.number_of(span.segment.writer) for span in stored[fingerprint])

        return sorted((f for f in sorted(others) if f.startswith(bases)), key=latest_run)[::-1]

    def number_of(self, writer: str) -> int:
        return self._numbers.get(writer, 0)

    def may_be_harmless(self, job: Job, old: str) -> bool:
        """Whether nobody seems to have edited anything since rows were stored as `old`."""
        if old in self._store.outlines:
            return self._store.outlines[old] == self._design.outlines[job.cell.fingerprint]
        if (key := (job.cell.method, job.cell.fingerprint, old)) not in self._harmless:
            record = self._record_of(job.cell.method, old)
            is_harmless = record is not None and seems_unedited(self._design, job, old, record)
            self._harmless[key] = is_harmless
        return self._harmless[key]

    def parts_of(self, method: str, old: str) -> dict[str, str]:
        """The digests of the code behind stored rows, if a run has recorded them."""
        record = self._record_of(method, old)
        return {} if record is None else record.code[_code_key(method, old)]

    def explain(self, method: str, old: str) -> str:
        """What differs between today's code for a method and the code behind stored rows."""
        if (method, old) not in self._explanations:
            self._explanations[method, old] = self._explain(method, old)
        return self._explanations[method, old]

    def _explain(self, method: str, old: str) -> str:
        if (record := self._record_of(method, old)) is None:
            return "its code changed"
        old_code, old_parts = old.rpartition("-")[0], self.parts_of(method, old)
        names = [
            part.partition(": ")[2]
            for part, value in self._design.program.exact.code_parts(method).items()
            if old_parts.get(part, value) != value
        ]
        if not names and old_code != self._design.program.code(method):
            return "its code changed"
        writer = next((r for r in reversed(self._store.records) if old in r.outlines), record)
        named = self._design.program.named_files.digests.items()
        files = [name for name, now in named if now and writer.files.get(name, now) != now]
        if not files and not names:
            return "its labels, or a file, array or function among its settings, changed"
        moved = self._moved(method, record)
        edited = [*map(self._show, files), *(name for name in names if name not in moved)]
        # If nothing else has changed, such a path may well lead somewhere new.
        return f"{first_few(dict.fromkeys(edited or names))} changed"

    def _moved(self, method: str, record: RunRecord) -> set[str]:
        """The constants that hold an absolute path, as from `__file__`, and are typed as before."""
        program = self._design.program
        outlines = (program.in_outline.steps[step] for step in program.nodes[method].lineage)
        now, then = program.sources.values(), record.source.values()
        return {
            name
            for outline in outlines
            for name in outline.located
            if (typed := _typed(name, now)) and typed == _typed(name, then)
        }

    def files(self) -> dict[str, str]:
        """The present digest of each input file that has changed. One that is gone has not."""
        paths = {name: self._design.program.folder.locate(name) for name in self._store.files}
        present = {name: file_digest(path) for name, path in paths.items() if path.is_file()}
        return {name: now for name, now in present.items() if self._store.files[name] != now}

    def check_none_since(self, stored: Manifest) -> None:
        """Refuse to pass off a folder's results as the design's, if it has been edited since."""
        files = self.files().keys()
        positions = list(map(tuple, self._design.grid.positions.tolist()))
        for method, cells in self._design.cells.items():
            shown = stored.methods[method].cells
            for position, cell, old in zip(positions, cells, shown, strict=True):
                if cell is None or old is None:
                    continue
                known = old.fingerprint in self._store.fingerprints(cell)
                if not known and not self.may_be_harmless(
                    self._design.job(cell, position), old.fingerprint
                ):
                    why = self.explain(method, old.fingerprint)
                elif files and (read := files & self._store.files_read(old)):
                    why = f"{first_few(sorted(read))} changed"
                else:
                    continue
                raise InputError(
                    f"The folder's results of \"{method}\" are not this study's: {why} since they "
                    "were stored. `simstudy run` recomputes them; add --keep if that was harmless."
                )

    def _record_of(self, method: str, fingerprint: str) -> RunRecord | None:
        return self._records.get(_code_key(method, fingerprint))


def _typed(name: str, texts: Iterable[str]) -> list[str]:
    """The statements that assign a name in some modules."""
    return sorted(each for text in texts for each in assignments(text).get(name, ()))


def _code_key(method: str, fingerprint: str) -> str:
    """What a run's record lists a method's code under."""
    return f"{method} {fingerprint.rpartition('-')[0]}"
