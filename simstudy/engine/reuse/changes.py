"""Stored results that other code made: find them, say what changed, and whether it may matter."""

import platform
from pathlib import Path

from simstudy.design.cells import Cell, Design, Job
from simstudy.design.digest import digest, file_digest
from simstudy.design.fingerprint.reach import OUR_FOLDER, is_numerics
from simstudy.design.fingerprint.source import portable_text
from simstudy.errors import InputError
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import RunRecord
from simstudy.store.store import Store
from simstudy.words import first_few

# Bundled studies by the digest of their text in 0.1.0, each with a step that has since gained a
# setting whose default changes nothing. That is no edit of the user's, and replays still check it.
_EXTENDED_STEPS = {"361c0cc2e05a40c0": "responses"}  # subscores, by guessing


class Changes:
    """Between today's design and a store."""

    def __init__(self, design: Design, store: Store) -> None:
        self._design, self._store = design, store
        self._numbers = {record.writer: record.number for record in store.records}
        self._explanations: dict[tuple[str, str], str] = {}
        self._outlines = {k: v for record in store.records for k, v in record.outlines.items()}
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
        if old in self._outlines:
            return self._outlines[old] == self._design.outlines[job.cell.fingerprint]
        if (key := (job.cell.method, job.cell.fingerprint, old)) not in self._harmless:
            self._harmless[key] = self._unedited_since_format_1(job, old)
        return self._harmless[key]

    def explain(self, method: str, old: str) -> str:
        """What differs between today's code for a method and the code behind stored rows."""
        if (method, old) not in self._explanations:
            self._explanations[method, old] = self._explain(method, old)
        return self._explanations[method, old]

    def _explain(self, method: str, old: str) -> str:
        old_code = old.rpartition("-")[0]
        if (record := self._records.get(f"{method} {old_code}")) is None:
            return "its code changed"
        old_parts = record.code[f"{method} {old_code}"]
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
        return f"{first_few(dict.fromkeys([*files, *names]))} changed"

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

    def _unedited_since_format_1(self, job: Job, old: str) -> bool:
        """Format 1 has no outlines, and its fingerprints cover simstudy's numerics as well."""
        design, method = self._design, job.cell.method
        old_code, _, old_content = old.rpartition("-")
        if (record := self._records.get(f"{method} {old_code}")) is None:
            return False
        old_parts, parts = (
            record.code[f"{method} {old_code}"],
            design.program.exact.code_parts(method),
        )
        if not old_code.endswith(design.program.code_digest(old_parts)):
            return False  # NumPy is told to raise other errors.
        extended = self._extended_steps(record).values()
        changed = [
            part
            for part, value in parts.items()
            if old_parts.get(part) != value and part.partition(": ")[0] not in extended
        ]
        same_content = job.cell.fingerprint.endswith(old_content)
        if not changed and same_content:
            return True
        if not self._has_same_sources(record):
            return False
        # With the same text, a value may still have changed, such as a table read from a file.
        renumbered = any(f"{part} (2)" in old_parts.keys() - parts.keys() for part in parts)
        if renumbered or _python_of(record) != _python_of(None):
            return True
        return all(map(self._is_vague, changed)) and (same_content or self._has_vague_setting(job))

    def _has_same_sources(self, record: RunRecord) -> bool:
        return all(
            portable_text(text) == portable_text(record.source.get(Path(file).name, ""))
            for file, text in self._design.program.sources.items()
            if file not in self._extended_steps(record)
        )

    def _extended_steps(self, record: RunRecord) -> dict[str, str]:
        """For each of our own files that the study reaches, the step that 0.1.0 had narrower."""
        ours = [file for file in self._design.program.sources if file.startswith(OUR_FOLDER)]
        digests = {file: digest(record.source.get(Path(file).name, "")) for file in ours}
        return {
            file: _EXTENDED_STEPS[old] for file, old in digests.items() if old in _EXTENDED_STEPS
        }

    def _is_vague(self, part: str) -> bool:
        step, _, label = part.partition(": ")
        vague = self._design.program.in_outline.steps[step].vague
        return ("" if label.startswith("the declaration of") else label) in vague

    def _has_vague_setting(self, job: Job) -> bool:
        for setting in self._design.read_by(job.cell.method, job.position):
            _, outline = self._design.program.in_outline.of_setting(setting)
            if setting.detail or (
                outline and (outline.vague or any(map(is_numerics, outline.modules)))
            ):
                return True
        return False


def _python_of(record: RunRecord | None) -> list[str]:
    version = record.versions["python"] if record else platform.python_version()
    return version.split(".")[:2]
