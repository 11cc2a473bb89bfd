"""Which SimDesign scripts may be run to make a summary.

A folder names its script, but may be somebody else's. So reading a folder runs only a script that
the user has loaded, unless a command has said that it will run the folder's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simstudy.r.simulation import Simulation

loaded: dict[tuple[Path, str], "Simulation"] = {}
"""By the script's path, and the digest of its code."""

may_run_any: ContextVar[bool] = ContextVar("may_run_any", default=False)


@contextmanager
def running_the_folders_script() -> Iterator[None]:
    """For a command whose help says that it does."""
    token = may_run_any.set(True)
    try:
        yield
    finally:
        may_run_any.reset(token)
