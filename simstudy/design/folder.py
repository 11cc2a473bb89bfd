"""The study's folder, and the names that files go by however their paths are typed."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class StudyFolder:
    """Where the study's file is. A path inside it counts from there, so that it can be moved."""

    typed: Path

    @cached_property
    def path(self) -> Path:
        return self.typed.resolve()

    def without_prefix(self, text: str) -> str:
        """Text that may be a path, less the folder at its start."""
        for prefix in self._prefixes:
            if f"{text}/".startswith(prefix):
                return text[len(prefix) :]
        return text

    def shortened(self, json_text: str) -> str:
        """JSON in which no string starts with the folder."""
        for prefix in self._prefixes:
            json_text = json_text.replace(f'"{prefix}', '"')
        return json_text

    def inside(self, path: Path) -> str | None:
        """A path from the folder on, if it leads into it."""
        # A link in the folder is part of the project, wherever it points.
        for whole in (normal(path), path.resolve()):
            for home in (normal(self.typed), self.path):
                if whole.is_relative_to(home):
                    return whole.relative_to(home).as_posix()
        return None

    def lies_in(self, folder: Path) -> bool:
        homes = normal(self.typed), self.path
        return any(home.is_relative_to(normal(folder)) for home in homes)

    def name_of(self, path: Path) -> str:
        """How the store names a file: from the folder if it moves with the project, else whole."""
        if (inside := self.inside(path)) is not None:
            return inside
        whole, here = normal(path), Path.cwd()
        if whole.is_relative_to(here) and self.path.is_relative_to(here):
            return Path(os.path.relpath(whole, self.path)).as_posix()
        return whole.as_posix()

    def locate(self, name: str) -> Path:
        """The file that the store names so."""
        return normal(self.path / name)

    def from_here(self, name: str) -> str:
        """The path to show for that file: one that is right from the working folder."""
        if not Path(name).is_absolute():
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return os.path.relpath(self.locate(name))
        return str(self.locate(name))

    @cached_property
    def _prefixes(self) -> list[str]:
        spellings = dict.fromkeys([self.typed, normal(self.typed), self.path])
        return [f"{each.as_posix().rstrip('/')}/" for each in spellings]


def normal(path: Path) -> Path:
    """Absolute and without "..", but with its links as they are."""
    return Path(os.path.normpath(path.absolute()))
