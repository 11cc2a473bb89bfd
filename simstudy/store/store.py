"""A folder of segments, and which of their rows count for a cell."""

import secrets
from collections import Counter
from collections.abc import Iterable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from simstudy.design.cells import Cell
from simstudy.design.spellings import History
from simstudy.errors import InputError
from simstudy.store.agreements import Agreements
from simstudy.store.disk import files_in, is_intact, patiently
from simstudy.store.manifest import Manifest, Method
from simstudy.store.provenance import RunRecord, read_records
from simstudy.store.ranges import without_overlaps
from simstudy.store.segments import Segment, Span, read_index
from simstudy.store.twins import find_twins
from simstudy.store.writer import Writer

_ALL = 1 << 62

FileVersion = tuple[str, str]  # A name, and a digest of the content.
_Entry = tuple[str, str, Span]  # A span, after its settings and its fingerprint.
_NONE: frozenset[FileVersion] = frozenset()


class Store:
    """The `store` folder of a run, as it was when last scanned."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "store"
        self.manifest_path = self.folder / "manifest.json"
        self.segments_folder = self.folder / "segments"
        self.runs_folder = self.folder / "runs"
        self.records: list[RunRecord] = []
        self.segments: dict[Path, Segment] = {}
        self.damaged: list[Path] = []
        # By method and settings, then by fingerprint.
        self.index: dict[tuple[str, str], dict[str, list[Span]]] = {}
        self._kept: dict[tuple[str, ...], set[str]] = {}
        self._twins: dict[str, set[str]] = {}
        self._floors: dict[tuple[str, ...], int] = {}
        self._discarded: list[str] = []
        self._left_out: set[Path] = set()
        self.outlines: dict[str, str] = {}  # Of each fingerprint, where a run has recorded one.
        # The digest of each input file, as the latest run to look at it found it.
        self.files: dict[str, str] = {}
        # By method and settings, then by writer: the files that those rows rest on.
        self.inputs: dict[tuple[str, str], dict[str, set[FileVersion]]] = {}

    def read_manifest(self) -> Manifest:
        if not self._has_manifest():
            raise InputError(
                f"{self.folder.parent} holds no study: {self.manifest_path} is missing. "
                "Give the folder that `simstudy run` wrote to."
            )
        return patiently(partial(Manifest.read, self.manifest_path), self.folder)

    def open_for(self, study: str) -> Manifest | None:
        """Scan the store before a run, and return the design that it last showed, if any."""
        if self.folder.parent.is_file():
            raise InputError(f"{self.folder.parent} is a file. Give a folder for the results.")
        earlier = self.read_manifest() if self._has_manifest() else None
        if self.scan().segments and earlier is not None and earlier.name != study:
            raise InputError(
                f'{self.folder.parent} holds the study "{earlier.name}", not "{study}". '
                "Give each study its own folder with --out."
            )
        return earlier

    def drawn_seed(self) -> int:
        """A seed for a study that names none, the same for two first runs that start together."""
        if not any(self.folder.glob("seed-*")):
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / f"seed-{secrets.randbelow(2**31)}").touch()
        return min(int(path.name.removeprefix("seed-")) for path in self.folder.glob("seed-*"))

    def writer(self, record: RunRecord) -> Writer:
        return Writer(self.segments_folder, record.writer, record.generation)

    def scan(self) -> "Store":
        """Catch up with the disk."""
        self._catch_up()
        self.records = patiently(lambda: read_records(self.runs_folder), self.runs_folder)
        self._twins = find_twins(self.records)
        self.outlines = {k: v for record in self.records for k, v in record.outlines.items()}
        self._kept, self._floors, self.files, self._discarded = {}, {}, {}, []
        for record in self.records:
            self.apply(record)
        return self

    def apply(self, record: RunRecord) -> None:
        """Follow a run's decisions to keep older results or to redo them, and its view of files."""
        for method, settings, new, old in record.kept:
            accepted = self._kept.setdefault((method, settings, new), set())
            accepted |= {old, *self._kept.get((method, settings, old), ())}
        self.outlines |= record.outlines
        for method, settings, fingerprint in record.redone:
            cell = self._redone_as(method, settings, fingerprint)
            self._floors[cell] = max(record.generation, self._floors.get(cell, 0))
        for method, settings, writer, name, digest in record.implied:
            self._note_inputs((method, settings), writer, [(name, digest)])
        self.files |= record.files
        if record.discarded:
            self._discarded.append(record.writer)

    def bytes_on_disk(self) -> int:
        """The size of the segments now, with no scan. Too little if a run joins some meanwhile."""
        total = 0
        with suppress(OSError):
            for path in self._segment_paths():
                total += path.stat().st_size
        return total

    def find_damaged(self) -> list[Path]:
        """Check every segment against its digest."""
        altered = (path for path in self.segments if patiently(partial(_is_damaged, path), path))
        return [*self.damaged, *altered]

    def leave_out_damaged(self) -> list[Path]:
        """Read on without the damaged segments, which stay where they are."""
        if bad := self.find_damaged():
            self._left_out.update(bad)
            self.scan()
        return bad

    def set_aside_damaged(self) -> list[Path]:
        """Move the damaged segments to `damaged`."""
        bad = self.find_damaged()
        moved = [self.folder / "damaged" / f"{path.name}.damaged" for path in bad]
        for path, target in zip(bad, moved, strict=True):
            target.parent.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # Another run was quicker.
                path.replace(target)
        if bad:
            self.scan()
        return moved

    def fingerprints(self, cell: Cell) -> set[str]:
        """The cell's own fingerprint, and the others that were accepted in its place."""
        twins = self._twins.get(cell.fingerprint, ())
        return {cell.fingerprint, *twins, *self._kept.get(cell[:3], ())}

    def platforms(self, writers: Set[str]) -> list[str]:
        """The systems and kinds of CPU on which some runs' rows were computed, where known."""
        every = (spans for stored in self.index.values() for spans in stored.values())
        found = {s.origin.cpu for spans in every for s in spans if s.segment.writer in writers}
        return sorted(found - {""})

    def history(self, seed: int, agreements: Agreements | None = None) -> History:
        """What the runs so far have settled about a study's settings.

        A caller that has read the shards' `agreements` gives them, to save a second reading.
        """
        spellings = dict((agreements or Agreements(self.folder, seed)).spellings)
        spellings |= {k: v for r in self.records if r.seed == seed for k, v in r.spellings.items()}
        written = {k: v for record in reversed(self.records) for k, v in record.written.items()}
        early_keys = {
            settings
            for (_, settings), stored in self.index.items()
            if any(not spans[0].origin.cpu for spans in stored.values())
        }
        return History(spellings, written, early_keys)

    def writers_of(self, cell: Cell) -> set[str]:
        """The runs that have stored rows of a cell, whether or not those still count."""
        stored = self.index.get(cell[:2], {})
        return {s.segment.writer for each in self.fingerprints(cell) for s in stored.get(each, ())}

    def is_as_stored(self, cell: Cell, writer: str) -> bool:
        """Whether a writer's rows of a cell have its own fingerprint, and today's files."""
        spans = self.index.get(cell[:2], {}).get(cell.fingerprint, ())
        versions = self.inputs.get(cell[:2], {}).get(writer, ())
        same_files = all(self.files.get(name, digest) == digest for name, digest in versions)
        return same_files and any(span.segment.writer == writer for span in spans)

    def files_in_conflict(self) -> list[str]:
        """The files of which rows have read more than one version."""
        versions = {v for cell in self.inputs.values() for read in cell.values() for v in read}
        return sorted(name for name, n in Counter(name for name, _ in versions).items() if n > 1)

    def files_read(self, cell: Cell) -> set[str]:
        by_writer = self.inputs.get(cell[:2], {})
        return {name for each in self.writers_of(cell) for name, _ in by_writer.get(each, ())}

    def outdated(self, cell: Cell) -> dict[str, set[FileVersion]]:
        """By writer, the files that its rows of a cell rest on, and that have changed since."""
        found: dict[str, set[FileVersion]] = {}
        for writer, versions in self.inputs.get(cell[:2], {}).items():
            for name, digest in versions:
                present = self.files.get(name, digest)
                kept = self._kept.get((*cell[:2], file_tag(name, present)), ())
                if digest != present and file_tag(name, digest) not in kept:
                    found.setdefault(writer, set()).add((name, digest))
        return found

    def has_rows(self, method: Method) -> bool:
        return any(self.spans(cell) for cell in method.cells if cell)

    def spans(
        self, cell: Cell, start: int = -_ALL, stop: int = _ALL, *, despite: Set[FileVersion] = _NONE
    ) -> list[Span]:
        """The stored replications of a cell in a range, in order and each once.

        Rows that rest on an older version of a file are left out, unless it is in `despite`.
        """
        stored = self.index.get((cell.method, cell.settings))
        if stored is None:
            return []
        stale = [writer for writer, old in self.outdated(cell).items() if not old <= despite]
        stale += self._discarded
        found = []
        for fingerprint in self.fingerprints(cell):
            floor = self._floors.get(self._redone_as(cell.method, cell.settings, fingerprint), 0)
            for span in stored.get(fingerprint, ()):
                counts = span.segment.generation >= floor and span.segment.writer not in stale
                if counts and span.start < stop and span.stop > start:
                    found.append(span.within(start, stop))
        return without_overlaps(found) if len(found) > 1 else found

    def _segment_paths(self) -> list[Path]:
        return files_in(self.segments_folder, "[!.]*.parquet")

    def _has_manifest(self) -> bool:
        find = partial(files_in, self.folder, self.manifest_path.name)
        return bool(patiently(find, self.folder))

    def _redone_as(self, method: str, settings: str, fingerprint: str) -> tuple[str, str, str]:
        """To redo a cell on one kind of CPU is to redo it on all, so it goes by its outline."""
        return method, settings, self.outlines.get(fingerprint, fingerprint)

    def _catch_up(self) -> None:
        indexes: dict[Path, list[_Entry] | None] = {}  # Kept from one try to the next.

        def read_new() -> list[Path]:
            paths = self._segment_paths()
            paths = [path for path in paths if path not in self._left_out]
            if not self.segments.keys() <= set(paths):
                self.segments, self.index, self.inputs = {}, {}, {}
            new = [path for path in paths if path not in self.segments]
            for path in new:
                if path not in indexes:
                    indexes[path] = _read_index(path)
            return new

        self.damaged = []
        for path in patiently(read_new, self.segments_folder):
            if (entries := indexes[path]) is None:
                self.damaged.append(path)
            else:
                self._add(path, entries)

    def _add(self, path: Path, entries: list[_Entry]) -> None:
        for settings, fingerprint, span in entries:
            self.segments[path] = span.segment
            cell = self.index.setdefault((span.segment.method, settings), {})
            cell.setdefault(fingerprint, []).append(span)
            if inputs := span.origin.inputs:
                self._note_inputs((span.segment.method, settings), span.segment.writer, inputs)

    def _note_inputs(
        self, cell: tuple[str, str], writer: str, inputs: Iterable[FileVersion]
    ) -> None:
        self.inputs.setdefault(cell, {}).setdefault(writer, set()).update(inputs)


def _read_index(path: Path) -> list[_Entry] | None:
    """A segment's spans, or None if it is damaged."""
    try:
        return list(read_index(path))
    except (InputError, FileNotFoundError):
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        if is_intact(path):
            raise OSError(getattr(error, "errno", None), str(error), str(path)) from error
        return None


def _is_damaged(path: Path) -> bool:
    try:
        return not is_intact(path)
    except FileNotFoundError:  # A running writer has joined it to others.
        return False


def file_tag(name: str, digest: str) -> str:
    """A version of a file, as it stands in place of a fingerprint in a run's `kept`."""
    return f"{name}@{digest}"
