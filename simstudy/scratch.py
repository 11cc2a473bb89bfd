"""Temporary folders that a stop does not leave behind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from simstudy import interrupts


@contextmanager
def scratch_folder(prefix: str = "simstudy-", within: Path | None = None) -> Iterator[Path]:
    """A new folder, which is removed whole even if a signal comes in the middle of that."""
    with ExitStack() as undoing:
        with interrupts.deferred():
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=within)).absolute()
            undoing.callback(remove_folder, folder)
        yield folder


def remove_folder(folder: Path) -> None:
    """As far as that can be done: Windows deletes no file that another program has open."""
    with interrupts.deferred():
        shutil.rmtree(folder, ignore_errors=True)
