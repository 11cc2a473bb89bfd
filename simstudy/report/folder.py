"""The folder that a command saves its results in, and which of the files there are ours."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from simstudy.atomic import FileInUseError, pending, refuse_if_dangling, replacing
from simstudy.errors import InputError

RECORD = ".simstudy-outputs.json"
REPORT = "report.html"
_INSIDE_THE_FOLDER = re.compile(r"(\w+/)?\w[\w .-]*")
_MARK_OF_OUR_REPORTS = b"table.simstudy"  # in the style sheet, near the top


class OutputFolder:
    """Claim each file, write it with `atomic.replacing`, and at the end remove the stale ones.

    The folder keeps a record of which command wrote each file. Any other file is the user's, and
    is never replaced or removed. Nor is an input, whoever wrote it.

    Parameters
    ----------
    command
        Whose results these are. Another command's files are replaced if claimed, and else stay.
    inputs
        The files that the results were made from.
    unrecorded
        The command's earlier files, if the folder has no record. Those of 0.1.0 have none, and
        there our report is also the sign that what we claim is ours to replace.
    """

    def __init__(
        self, path: Path, command: str, inputs: Iterable[Path] = (), unrecorded: Iterable[str] = ()
    ) -> None:
        if files := [each for each in (path, *path.parents) if each.is_file()]:
            raise InputError(f"{files[0]} is a file. Choose a folder for the results.")
        refuse_if_dangling(path)
        self.path, self._command = path, command
        self._inputs = [each for each in inputs if each.exists()]
        self._claimed: set[str] = set()
        self._in_use: set[Path] = set()
        self._writers = self._read_record()
        self._lost_its_record = not self._writers and holds_our_report(path)
        if not self._writers:
            self._writers = dict.fromkeys(filter(_INSIDE_THE_FOLDER.fullmatch, unrecorded), command)
        self.earlier = {name for name, writer in self._writers.items() if writer == command}
        """The files of this command's last result, by their paths within the folder."""

    def claim(self, names: Iterable[str]) -> None:
        """Take these files for the new result, or refuse them all."""
        names = list(names)
        present = [name for name in names if (self.path / name).exists()]
        self._writers |= self._read_record()  # Another process may be saving the same results.
        for name in present:
            self._check_replaceable(name)
        self._claimed.update(names)
        pending.update({self.path / name: self._in_use for name in names})
        # Recorded before they are written, so that a crash leaves none of ours unrecorded.
        self._write_record(self._writers | dict.fromkeys(names, self._command))

    def remove_stale(self, keep: Iterable[str] = ()) -> None:
        """Remove the last result's files that were not claimed again, other than `keep`.

        Call it last: it raises if a file was left as it was, because another program has it open.
        """
        unwanted = self.earlier.difference(self._claimed, keep)
        stale = {name for name in unwanted if not self._is_input(name)}
        claimed = {name.casefold(): name for name in self._claimed}
        for name in stale:
            path = self.path / name
            if path.is_file() and not self._are_one_file(name, claimed.get(name.casefold())):
                try:
                    path.unlink(missing_ok=True)
                except PermissionError:
                    self._in_use.add(path)
        stale = {name for name in stale if self.path / name not in self._in_use}
        self._write_record({name: by for name, by in self._writers.items() if name not in stale})
        if self._in_use:
            then = "run the same command again. All the other files are up to date"
            raise FileInUseError.of(sorted(self._in_use), then)

    def _check_replaceable(self, name: str) -> None:
        problem = f"The results would replace {self.path / name}"
        if self._is_input(name):
            raise InputError(f"{problem}, which they were made from. Choose another folder.")
        is_ours = self._lost_its_record or name in self._writers
        if not is_ours and not any(self._are_one_file(name, ours) for ours in self._writers):
            raise InputError(
                f"{problem}, which simstudy has no record of writing. Move or delete it, or choose "
                "another folder."
            )

    def _is_input(self, name: str) -> bool:
        path = self.path / name
        return path.exists() and any(path.samefile(each) for each in self._inputs)

    def _are_one_file(self, name: str, other: str | None) -> bool:
        """As two spellings are on a disk that ignores letter case."""
        if other is None or name.casefold() != other.casefold():
            return False
        return (self.path / other).exists() and (self.path / name).samefile(self.path / other)

    def _read_record(self) -> dict[str, str]:
        try:
            writers = dict(json.loads((self.path / RECORD).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return {}
        return {name: by for name, by in writers.items() if _INSIDE_THE_FOLDER.fullmatch(name)}

    def _write_record(self, writers: dict[str, str]) -> None:
        self._writers = writers
        if writers != self._read_record():
            with replacing(self.path / RECORD) as partial:
                partial.write_bytes(json.dumps(writers, indent=1, sort_keys=True).encode() + b"\n")


def holds_our_report(folder: Path) -> bool:
    if not (path := folder / REPORT).is_file():
        return False
    with path.open("rb") as file:
        return _MARK_OF_OUR_REPORTS in file.read(10_000)
