"""What summary.nc was made from: the rows, the measures, and any files that the measures read."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from simstudy.atomic import replacing
from simstudy.design.digest import digest, file_digest
from simstudy.design.folder import StudyFolder, normal
from simstudy.summary.stored import Stored


class SummaryStamp:
    """Its file has a digest, and then those of the files by name, if the measures read any."""

    def __init__(self, stored: Stored, folder: Path) -> None:
        self._stored = stored
        self.path, self.summary = folder / "store/summary.stamp", folder / "summary.nc"
        self._home = StudyFolder(Path(stored.manifest.file or self.summary).parent)

    def holds(self) -> bool:
        """Whether all is as it was. A file that is gone has not changed."""
        try:
            return self._lines()[:1] == [self._digest()] and all(
                file_digest(path) == old
                for name, old in self.files().items()
                if (path := self._home.locate(name)).is_file()
            )
        except OSError:
            return False

    def files(self) -> dict[str, str]:
        """The digest of each file that the measures read, by its name from the study's folder."""
        try:
            return dict(json.loads(self._lines()[1]))
        except (OSError, IndexError, ValueError):
            return {}

    def write(self, files: Mapping[str, str]) -> None:
        lines = [self._digest(), json.dumps(files)] if files else [self._digest()]
        with replacing(self.path) as partial:
            partial.write_bytes("\n".join(lines).encode())

    @contextmanager
    def noting_files(self, into: dict[str, str]) -> Iterator[None]:
        """Note the user's files that are read within this."""
        from simstudy.engine.worker.inputs import FileWatcher

        watcher = FileWatcher(self._home, (), in_call=lambda: True)
        with watcher.listening():
            yield
        for name in list(watcher.opened):
            if self._home.locate(name).is_relative_to(normal(self._stored.store.folder)):
                del watcher.opened[name]
        into.update(watcher.collect())

    def _lines(self) -> list[str]:
        return self.path.read_text(encoding="ascii", errors="replace").splitlines()

    def _digest(self) -> str:
        return digest(self._stored.state, file_digest(self.summary))
