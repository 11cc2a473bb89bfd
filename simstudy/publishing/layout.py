"""What of a study goes into an archive, and where, so that it finds its own files there."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from simstudy.design.folder import StudyFolder, normal
from simstudy.engine.worker.inputs import FileWatcher
from simstudy.errors import InputError
from simstudy.loading import bundled, load_each
from simstudy.options import Folder
from simstudy.publishing.caches import leaving_no_caches
from simstudy.publishing.project import Project
from simstudy.publishing.subject import Subject, choose_subject
from simstudy.r.functions import ScriptFunction
from simstudy.r.process import find_rscript
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.study import Study
from simstudy.summary.stamp import SummaryStamp
from simstudy.summary.stored import Stored

_PROJECT = "study"
_NEAR = 3  # The study's folder, and the two above it.


@dataclass(frozen=True)
class Sources:
    """All that a study's results rest on.

    Attributes
    ----------
    code
        With the design. A module that the study finds only by a search path of the author's has
        the folder that it is imported from.
    outside
        The data files that the study names by an absolute path.
    is_first
        As in `Chosen`.
    """

    subject: Subject
    file: Path
    code: dict[Path, Path | None]
    data: list[Path]
    outside: list[Path]
    libraries: set[str]
    is_first: bool


def find_sources(store: Store, manifest: Manifest, given: Folder) -> Sources:
    """Load the study, and listen for the files that it reads as it loads."""
    file = normal(Path(given) if Path(given).is_file() else bundled().get(str(given), Path(given)))
    home, search_path = StudyFolder(file.parent), set(sys.path)
    watcher = FileWatcher(home, (), in_call=lambda: True)
    with leaving_no_caches(store):
        chosen = choose_subject(store, manifest, _watched(load_each(given), watcher))
        subject = chosen.subject
        program = subject.blueprint.design.program
        project = Project.of(file, program)
    read = {home.locate(name) for name, _ in watcher.collect()}
    in_calls = {name for cell in subject.counts for name in store.files_read(cell)}
    in_calls |= {name for name, digest in program.named_files.digests.items() if digest}
    in_calls |= SummaryStamp(Stored(manifest, store), store.folder.parent).files().keys()
    read |= {program.folder.locate(name) for name in in_calls}
    for function in program.foreign:
        if isinstance(function, ScriptFunction):
            read |= set(map(normal, function.script.files))
            read.discard(normal(Path(find_rscript())))  # Loading ran it, but it is no data.
    for path in read:
        if path.suffix == ".py" and path.is_file():
            project.add_module(path)
    read |= set(project.named_files())
    project.code |= {path: None for path in read if path.name in project.cases}

    written = {home.locate(name) for record in store.records for name in record.written}
    written |= set(map(home.locate, watcher.written))  # As it loads, such as a log.
    own = normal(store.folder)
    data = [p for p in sorted(read - project.code.keys() - written) if not p.is_relative_to(own)]
    outside = [path for path in data if _is_named_absolutely(path, project)]
    # What the study's own code puts on the search path, it will put there again.
    found_again = {file.parent, *(normal(Path(each)) for each in set(sys.path) - search_path)}
    code = {path: None if at in found_again else at for path, at in project.code.items()}
    return Sources(subject, file, code, data, outside, project.libraries, chosen.is_first)


def _watched(studies: Iterator[Study], watcher: FileWatcher) -> Iterator[Study]:
    """Listen only while the study's own code runs."""
    while True:
        with watcher.listening():
            if (study := next(studies, None)) is None:
                return
        yield study


def _is_named_absolutely(path: Path, project: Project) -> bool:
    """A file near the study counts as found from there, unless the code spells out its path."""
    if path.is_relative_to(project.file.parent):
        return False
    near = [each for each in (Path.cwd(), *project.file.parents[:_NEAR]) if len(each.parts) > 2]
    if not (shared := [each for each in near if path.is_relative_to(each)]):
        return True
    return _mentions(project.code, max(shared, key=lambda each: len(each.parts)).as_posix())


def _mentions(code: Iterable[Path], folder: str) -> bool:
    """Whether a text in the code is a path that starts with a folder."""
    start = re.compile(rf"""["'](\./)?{re.escape(folder)}["'/\\]""")
    return any(start.search(path.read_text("utf-8", errors="replace")) for path in code)


@dataclass(frozen=True)
class Layout:
    """The places in an archive. The files keep their paths from `root`, the folder above them all.

    Attributes
    ----------
    moved
        The places of those that cannot: modules go beside the study, where it looks first.
    working, results, study
        The places of the folder that commands are run in, the results, and the study's file.
    """

    root: Path
    moved: dict[Path, str]
    working: str
    results: str
    study: str

    @classmethod
    def of(cls, sources: Sources, results: Path) -> "Layout":
        kept = [path for path, home in sources.code.items() if home is None]
        kept += [path for path in sources.data if path not in sources.outside]
        try:
            root = Path(os.path.commonpath([path.parent for path in kept]))
        except ValueError:
            raise InputError("The study's files lie on several drives. Put them on one.") from None
        # Paths such as "code/data.csv" count from the working folder, which must then be there.
        if Path.cwd() in root.parents:
            first = root.relative_to(Path.cwd()).parts[0]
            root = Path.cwd() if _mentions(sources.code, first) else root

        def within(path: Path, otherwise: str = "") -> str:
            if not path.is_relative_to(root):
                return otherwise
            return Path(_PROJECT, path.relative_to(root)).as_posix()

        moved = {
            path: within(sources.file.parent / path.relative_to(home))
            for path, home in sources.code.items()
            if home is not None
        }
        moved |= {path: f"other-data/{k}/{path.name}" for k, path in enumerate(sources.outside, 1)}
        results = normal(results)
        return cls(
            root,
            moved,
            working=within(Path.cwd(), _PROJECT),
            results=within(results, f"{_PROJECT}/results/{results.name}"),
            study=within(sources.file),
        )

    def place(self, path: Path) -> str:
        return self.moved.get(path) or Path(_PROJECT, path.relative_to(self.root)).as_posix()
