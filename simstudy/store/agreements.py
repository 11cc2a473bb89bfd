"""Let shards that start together agree on the text of each setting, and so on its draws.

A computed setting can differ in its last bits between CPUs. The first shard to write down a text
decides it: each writes the next of some numbered files, which only one of them can create.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from simstudy.store.disk import patiently


class Agreements:
    """The spellings that shards with one seed have agreed on, as far as they are known now."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.spellings: dict[str, str] = {}
        self._folder, self._seed, self._count = folder, seed, 0
        while os.path.lexists(self._next):
            with suppress(OSError):  # Its writer was killed before it could compute anything.
                self.spellings |= patiently(partial(_read, self._next), folder)
            self._count += 1

    def propose(self, spellings: Mapping[str, str]) -> bool:
        """Whether they hold. If not, another shard was quicker, and its texts come first."""
        if new := {key: text for key, text in spellings.items() if key not in self.spellings}:
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                with self._next.open("x", encoding="utf-8") as file:
                    json.dump(new, file)
            except FileExistsError:
                return False
        return True

    @property
    def _next(self) -> Path:
        return self._folder / f"spellings-{self._seed}-{self._count}.json"


def _read(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise OSError("it is still being written") from error
